"""From anything that a user may pass to points, and from tables to numbers."""
