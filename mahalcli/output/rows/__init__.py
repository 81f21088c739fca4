"""Rows of results, in each file format."""
