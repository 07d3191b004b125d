"""Metrics, confidence intervals, and the fitting of thresholds and calibration."""
