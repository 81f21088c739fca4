"""`check`, and a file for each of its tests."""
