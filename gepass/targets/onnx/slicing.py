"""What the Slice op takes along one axis."""

OPEN_ENDS = (2**31 - 1, 2**63 - 1)
"""ONNX Runtime reads these ends as "to the edge", in either direction."""


def clamped_slice(start: int, end: int, step: int, size: int) -> slice:
    """Python's slice, except that ONNX keeps a backward start from falling off the front."""
    return slice(max(start, -size) if step < 0 else start, None if end in OPEN_ENDS else end, step)
