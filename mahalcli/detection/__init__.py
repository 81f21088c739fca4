"""Fitting, calibrating and using a detector. Nothing here prints or exits."""
