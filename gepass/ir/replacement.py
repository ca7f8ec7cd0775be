"""What `replace` puts in the place of nodes."""

from collections.abc import Hashable

from attrs import frozen

from gepass.ir.graph import Tensor
from gepass.support.diagnostics import Span


@frozen(eq=False)
class Replacement:
    """A `function` of a rule file, in ONNX's text syntax."""

    name: str
    span: Span
    """Of its name."""
    text: str
    inputs: tuple[str, ...]
    attributes: tuple[str, ...]
    """A call gives these after the inputs."""
    results: int


def value_key(value: object) -> Hashable:
    """Equal only for arguments that make the same nodes, which 1, 1.0 and true do not."""
    return value if isinstance(value, Tensor | tuple) else repr(value)
