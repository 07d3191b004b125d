"""Fitting of probability calibration, thresholds and postprocessing settings."""
