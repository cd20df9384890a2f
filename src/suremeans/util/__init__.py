"""Small helpers that know nothing about k-means."""
