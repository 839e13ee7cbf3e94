"""Prediction, calibration and the submission."""
