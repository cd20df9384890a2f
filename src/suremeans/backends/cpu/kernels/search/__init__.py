"""The loops that move rows and centres to lower the cost."""
