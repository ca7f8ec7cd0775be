"""Types and shapes, inferred node by node from the graph's inputs alone.

ONNX's own rule for each op does most of the work. Added to it is what whole-model inference lacks:
the contents of shape tensors are followed through arithmetic, one node's failure stops nothing
else, and equal nodes are worked out once. The file's `value_info` is believed only for ops that
nothing here knows, because runtimes tolerate it being stale.
"""

from gepass.targets.onnx.inference.walk import infer_types

__all__ = ["infer_types"]
