"""Where the rows live. Each back end answers the questions in `protocol`."""
