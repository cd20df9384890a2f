"""Explains a clustering: in the terminal, as JSON, and as a web page."""
