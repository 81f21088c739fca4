"""Statistics that need no Gaussian: arrays in, arrays out."""
