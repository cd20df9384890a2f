"""K-means from batches of rows."""
