"""Calibration, metrics and intervals, in NumPy alone."""
