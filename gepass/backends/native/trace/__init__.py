"""From nodes to a graph of primitives. `ops` says what each ONNX op means."""
