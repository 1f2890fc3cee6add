"""Models that run on ONNX Runtime: the graphs that we build, and the engine that serves them."""
