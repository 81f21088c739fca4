"""A file per command. Each parses, calls the library and prints."""
