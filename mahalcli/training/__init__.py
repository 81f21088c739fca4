"""From labelled rows to a calibrated detector."""
