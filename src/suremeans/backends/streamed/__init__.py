"""Rows that are read a block at a time, from memory maps, files or a Dask cluster."""
