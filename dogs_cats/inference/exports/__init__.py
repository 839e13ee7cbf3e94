"""A classifier as a SavedModel, a LiteRT file or an ONNX file, checked against its run."""
