"""From files and data frames to rows of numbers, and back to files.

All but `features` and `statistics` need the `cli` extra.
"""
