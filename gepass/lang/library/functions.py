"""The built-in functions. A new one is a Python function under `@builtin`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sized
from fnmatch import fnmatchcase
from functools import partial
from itertools import accumulate, product
from typing import Any, TypeVar

from gepass.ir import EngineSpec, Node, Tensor
from gepass.ir.graph import file_order
from gepass.ir.phases import GRAPH_KNOWN
from gepass.lang.library.context import Context
from gepass.lang.library.display import ABSENT, Indexed, written
from gepass.lang.library.fields import NODES
from gepass.lang.library.operators import LIST, bounded
from gepass.lang.library.regexes import search
from gepass.lang.library.signatures import Signature
from gepass.lang.library.types import (
    BOOL,
    ENGINE,
    FLOAT,
    INT,
    NODE,
    STR,
    TENSOR,
    T,
    Type,
    list_of,
    map_of,
)

FUNCTIONS: defaultdict[str, list[Signature]] = defaultdict(list)

Run = TypeVar("Run", bound=Callable[..., Any])


def builtin(name: str, parameters: list[Type], result: Type, **traits: Any) -> Callable[[Run], Run]:
    """Adds a form of `name`. The first form that fits a call is taken, so `Int` goes first."""

    def add(run: Run) -> Run:
        # Decorators apply from the bottom up.
        FUNCTIONS[name].insert(0, Signature(tuple(parameters), result, run, **traits))
        return run

    return add


@builtin("all", [list_of(BOOL)], BOOL)
def _all(context: Context, items: list[bool | None]) -> bool | None:
    context.spend(len(items))
    return False if False in items else None if None in items else True


@builtin("any", [list_of(BOOL)], BOOL)
def _any(context: Context, items: list[bool | None]) -> bool | None:
    context.spend(len(items))
    return True if True in items else None if None in items else False


@builtin("sum", [list_of(INT)], INT)
@builtin("sum", [list_of(FLOAT)], FLOAT)
@builtin("sum", [list_of(BOOL)], INT)
def _sum(context: Context, items: list[Any]) -> Any:
    context.spend(len(items))
    return None if None in items else bounded(sum(items))


def _extreme(pick: Callable[..., object], context: Context, items: list[object]) -> object:
    context.spend(len(items))
    return None if None in items else pick(items, default=None)


TAKE_SEVERAL = ("min", "max")
"""`min(a, b)` is `min([a, b])`."""
for _pick, _type in product((min, max), (STR, FLOAT, INT)):
    builtin(_pick.__name__, [list_of(_type)], _type)(partial(_extreme, _pick))


@builtin("cumsum", [list_of(INT)], list_of(INT))
@builtin("cumsum", [list_of(FLOAT)], list_of(FLOAT))
@builtin("cumsum", [list_of(BOOL)], list_of(INT))
def _cumsum(context: Context, items: list[Any]) -> list[Any]:
    def add(total: Any, item: Any) -> Any:
        return None if total is None or item is None else bounded(total + item)

    context.spend(len(items))
    return list(accumulate(items, add, initial=0))[1:]


@builtin("len", [LIST], INT)
@builtin("len", [STR], INT)
@builtin("len", [map_of(T)], INT)
def _len(_: Context, items: Sized) -> int:
    return len(items)


@builtin("abs", [INT], INT)
@builtin("abs", [FLOAT], FLOAT)
def _abs(_: Context, number: float) -> float:
    return abs(number)


@builtin("str", [T], STR)
def _str(context: Context, value: object) -> str:
    text = value if isinstance(value, str) else written(value, context.steps_left)
    context.spend(len(text))
    return text


@builtin("int", [FLOAT], INT)
@builtin("int", [STR], INT)
@builtin("int", [BOOL], INT)
def _int(_: Context, value: Any) -> Any:
    try:
        return bounded(int(value))
    except (ValueError, OverflowError):
        return None


@builtin("unique", [LIST], LIST)
def _unique(context: Context, items: list[Any]) -> list[Any]:
    def key(item: Any) -> Any:
        context.spend(1)
        if isinstance(item, list):
            return tuple(map(key, item))
        return item if item.__hash__ else id(item)

    firsts: dict[Any, Any] = {}
    for item in items:
        firsts.setdefault(key(item), item)
    return [item for item in firsts.values() if item is not ABSENT]


@builtin("known", [T], BOOL, sees_unknown=True)
def _known(_: Context, value: object) -> bool:
    return value is not None


@builtin("node", [STR], NODE, phase=GRAPH_KNOWN)
def _node(context: Context, name: str) -> Node | None:
    return context.nodes_by_name.get(name)


@builtin("supports", [ENGINE, NODE], BOOL, phase=GRAPH_KNOWN)
def _supports(context: Context, engine: EngineSpec, node: Node) -> bool:
    return bool(context.registry.supports(engine, node))


@builtin("can_fuse", [ENGINE, NODE], BOOL, phase=GRAPH_KNOWN)
def _can_fuse(context: Context, engine: EngineSpec, node: Node) -> bool:
    return _supports(context, engine, node) and bool(context.registry[engine].can_fuse(node))


@builtin("shape_operands", [ENGINE, NODE], list_of(TENSOR), phase=GRAPH_KNOWN)
def _shape_operands(context: Context, engine: EngineSpec, node: Node) -> list[Tensor]:
    registry = context.registry
    positions = registry[engine].shape_operands(node) if registry.reads_format(engine) else ()
    return [tensor for at, tensor in enumerate(node.inputs) if tensor and at in positions]


@builtin("in_module", [NODE, STR], BOOL)
def _in_module(context: Context, node: Node, pattern: str) -> bool:
    parts, wanted = (path.split(".") if path else [] for path in (node.module, pattern))
    context.spend(len(pattern) * (1 + len(parts)))
    matched = {0}  # The numbers of leading parts that the pattern so far can stand for.
    for each in wanted:
        if each == "**":
            matched = set(range(min(matched), len(parts) + 1))
        else:
            matched = {at + 1 for at in matched if at < len(parts) and fnmatchcase(parts[at], each)}
        if not matched:
            return False
    return True


@builtin("cpu_has", [STR], BOOL, phase=GRAPH_KNOWN)
def _cpu_has(context: Context, feature: str) -> bool:
    return context.catalog.cpu_has(feature)


@builtin("matches", [STR, STR], BOOL, regex=1)
def _matches(context: Context, text: str, pattern: str) -> bool:
    return search(context, pattern, text) is not None


@builtin("capture", [STR, STR], STR, regex=1, groups=1)
def _capture(context: Context, text: str, pattern: str) -> str | None:
    found = search(context, pattern, text, groups=1)
    return found[1] if found else None


@builtin("downstream", [NODES], NODES)
@builtin("downstream", [NODE], NODES)
def _downstream(context: Context, start: Node | list[Node]) -> list[Node] | None:
    return _reach(context, start, _after)


@builtin("upstream", [NODES], NODES)
@builtin("upstream", [NODE], NODES)
def _upstream(context: Context, start: Node | list[Node]) -> list[Node] | None:
    return _reach(context, start, _before)


Place = Node | Tensor


def _reach(
    context: Context,
    start: Node | list[Node],
    neighbours: Callable[[Place], Iterable[Place | None]],
) -> list[Node] | None:
    pending: list[Any] = list(start) if isinstance(start, list) else [start]
    if None in pending:
        return None
    seen: set[Any] = {None, *pending}
    while pending:
        for place in neighbours(pending.pop()):
            if place not in seen:
                seen.add(place)
                pending.append(place)
    context.spend(len(seen))
    return Indexed(sorted((n for n in seen if isinstance(n, Node) and n.compute), key=file_order))


def _after(place: Place) -> Iterator[Place | None]:
    """An owner's bodies follow it, and it follows what leaves its bodies."""
    if isinstance(place, Tensor):
        yield from place.consumers
        yield place.graph.owner if place.is_output else None
    else:
        yield from place.outputs
        for body in place.bodies.values():
            yield from body.nodes


def _before(place: Place) -> Iterator[Place | None]:
    if isinstance(place, Tensor):
        yield place.producer
    else:
        yield from place.inputs
        yield place.parent
        for body in place.bodies.values():
            yield from body.outputs
