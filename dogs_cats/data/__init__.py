"""Training data: sources, the converter, records and `input_fn`."""
