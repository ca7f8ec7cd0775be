"""The sizes that a user gives for a graph's dynamic dimensions."""

from collections.abc import Mapping

from attrs import field, frozen


@frozen
class Sizes:
    dims: Mapping[str, int] = field(factory=dict)
    """By the name of a symbolic dimension."""
    input_shapes: Mapping[str, tuple[int, ...]] = field(factory=dict)
    """By the name of a graph input."""
    static: bool = False
    """Whether they are the only sizes, and not merely typical ones."""
    loose: bool = False
    """Whether, as stock allows, a name may stand for two sizes and a scalar have any shape."""
