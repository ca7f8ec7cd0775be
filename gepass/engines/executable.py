"""A compiled kernel: an engine compiles it once, and the runtime binds it to each set of shapes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from attrs import frozen

Value = Any
"""An array; a list for a sequence, a dict for a map, and None for an empty optional."""
Sizes = tuple[int, ...]
Ranges = tuple[tuple[int, int | None], ...]
"""The least and greatest size of each dimension. None is no bound."""
OnStop = Callable[[Callable[[], None]], None]
"""Takes a function that makes the launch fail soon, and that any thread may call."""
LaunchFunction = Callable[[Sequence[Value], Sequence[Value], Value, OnStop | None], Sequence[Value]]
"""`launch(feeds, outputs, workspace, on_stop)` gives the values of `kernel.outputs`.

Any number of threads may call it at once. `on_stop` is None unless the kernel may never end, or
the binding `is_long`.
"""


@frozen
class Bin:
    """The shapes that one executable serves."""

    ranges: tuple[Ranges | None, ...]
    """One entry per feed; None for a value that is no array."""


class Extension(NamedTuple):
    """An output that starts with a feed along an axis, as a KV cache does. All are positions."""

    feed: int
    output: int
    axis: int


Extensions = tuple[Extension, ...]


def shared_output(feed: Value) -> str | None:
    """The output that the caller wants written into this feed's own memory, as a KV cache's is."""
    owner = feed
    while owner is not None and not hasattr(owner, "shared_output"):
        owner = getattr(owner, "base", None)
    is_whole = owner is not None and (owner.shape, owner.strides) == (feed.shape, feed.strides)
    return owner.shared_output if is_whole else None


class Binding(NamedTuple):
    """An executable with its sizes filled in. It serves every launch with those sizes."""

    launch: LaunchFunction
    output_shapes: Sequence[Sizes] | None = None
    """The launch is given `outputs` of these shapes to fill. With None it allocates its own."""
    workspace: int = 0
    """The bytes of scratch memory that the launch is given, uninitialised and aligned to 64."""
    is_long: bool = False
    """Whether the launch may last too long for Ctrl-C to wait for its end."""


class Executable(ABC):
    value_feeds: Sequence[int] = ()
    """The positions of the feeds whose values, and not only shapes, decide the binding."""
    compiles: int = 1
    """How many binaries it has made. One that specialises its code in `bind` counts them."""

    @abstractmethod
    def bind(self, feeds: Sequence[Value]) -> Binding:
        """Raises a `LaunchError` that names the node if the shapes do not go together."""

    def bind_in_place(self, feeds: Sequence[Value], extended: Extensions) -> Binding:
        """For a launch that appends to some of its engine's `extensions`, and does not copy them.

        The feeds end with a room for each: a dense array that starts with the feed along the axis.
        The launch may be made only if the output's shape fits the room. It writes only past the
        feed, and ignores that output's own array. A `LaunchError` means that `bind` must serve.
        """
        raise NotImplementedError

    def unload(self) -> None:  # noqa: B027
        """Called once, when it leaves the cache or the plan closes, and no launch is under way."""


class Layout(NamedTuple):
    output_shapes: tuple[Sizes, ...]


ShapeFunction = Callable[[Sequence[Value]], Layout]


class BoundShapes:
    """Asks an executable. Only a generator that wraps it calls it: the runtime binds for itself."""

    def __init__(self, compile: Callable[[], Executable]) -> None:
        self._compile = compile
        self._executable: Executable | None = None

    def __call__(self, feeds: Sequence[Value]) -> Layout:
        self._executable = self._executable or self._compile()
        return Layout(tuple(self._executable.bind(feeds).output_shapes or ()))
