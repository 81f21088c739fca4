"""The detector and its verdicts: arrays in, arrays out. No files and no engines."""
