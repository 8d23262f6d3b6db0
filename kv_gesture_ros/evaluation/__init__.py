"""Metrics, cross-validation and their reports."""
