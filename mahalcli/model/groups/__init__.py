"""Searching a batch for new classes. `search.py` picks one of the two ways to do it."""
