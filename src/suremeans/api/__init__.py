"""What users call. It is the only layer that imports scikit-learn."""
