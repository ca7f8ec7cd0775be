"""Bundles: a plan's native kernels as a custom-op library, which stock ONNX Runtime loads."""
