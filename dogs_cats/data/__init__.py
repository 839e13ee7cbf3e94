"""This program's own records, the images in them, and `input_fn`."""
