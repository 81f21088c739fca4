"""The mathematics: arrays in, arrays out. N rows, D columns, C classes; all in float64."""
