"""`gepass.InferenceSession`: ONNX Runtime's session interface, over a plan."""
