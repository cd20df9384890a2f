"""The search for a good start, from which Lloyd's algorithm has little left to do."""
