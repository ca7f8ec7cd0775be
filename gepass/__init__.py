"""Rule files that decide where a neural network's ops run, and what is fused."""

import os

# ONNX Runtime reads this when it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
