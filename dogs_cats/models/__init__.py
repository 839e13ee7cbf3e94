"""Architectures, their weights and `model_fn`."""
