"""Seeding, search and Lloyd's algorithm. They see rows only through `backends.protocol`."""
