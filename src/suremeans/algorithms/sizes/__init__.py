"""Clusters with a least and a most number of rows."""
