"""Running ONNX models in this process: their files, encoders and batches."""
