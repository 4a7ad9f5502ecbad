"""Metrics, benchmark readers and baselines."""
