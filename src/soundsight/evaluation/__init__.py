"""Scoring models on benchmarks, beside baselines. Start reading at `evaluate.py`."""
