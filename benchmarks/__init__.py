"""Benchmarks against other tools; `scripts/benchmark` runs them."""
