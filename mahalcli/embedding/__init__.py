"""`mahal embed`: from texts or images to a Parquet file of features. It needs torch."""
