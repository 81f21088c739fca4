"""What each command does, as a Python call: a file per command, named as the command."""
