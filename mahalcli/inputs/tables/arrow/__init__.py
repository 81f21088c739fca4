"""Arrow arrays, as Parquet, JSON Lines and CSV all give them."""
