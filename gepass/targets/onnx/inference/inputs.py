"""The types of a model's inputs, as declared and under the sizes that the user gave."""

from __future__ import annotations

from gepass.ir import Graph, Shape, Tensor
from gepass.support.diagnostics import InputError, did_you_mean
from gepass.targets.onnx.source import graph_source
from gepass.targets.onnx.types import ValueType, read_type, type_of
from gepass.targets.sizes import Sizes


def declared_inputs(graph: Graph) -> dict[Tensor, ValueType]:
    declared = {info.name: read_type(info.type) for info in graph_source(graph).proto.input}
    types = {}
    for tensor in graph.inputs:
        value = declared[tensor.name]
        if value.dtype is None and tensor.constant is not None:
            value = type_of(tensor)
        if value.dtype is None and graph.owner is None:
            raise InputError(f'the input "{tensor.name}" has no type')
        if value.containers and graph.owner is None:
            value = value._replace(shape=None)  # No runtime holds a sequence's items to it.
        elif tensor.constant is not None and value.shape:
            # A default's sizes are never compared with those of the inputs that are fed.
            value = value._replace(shape=_without_names(value.shape))
        types[tensor] = value
    return types


def sized_inputs(declared: dict[Tensor, ValueType], sizes: Sizes) -> dict[Tensor, ValueType]:
    by_name = {tensor.name: value for tensor, value in declared.items()}
    dims = dict(sizes.dims)
    _check_dims(dims, {d for v in by_name.values() for d in v.shape or () if isinstance(d, str)})
    for name, shape in sizes.input_shapes.items():
        if name not in by_name:
            raise InputError(
                f'the model has no input "{name}"', hint=did_you_mean(name, by_name, most=3)
            )
        takes = by_name[name].shape
        if sizes.loose:
            takes = _without_names(takes) if takes else None
        _bind(name, takes, shape, dims)

    def sized(name: str, shape: Shape | None) -> Shape | None:
        if name in sizes.input_shapes:
            return tuple(sizes.input_shapes[name])
        return shape and tuple(dims.get(dim, dim) if isinstance(dim, str) else dim for dim in shape)

    return {t: value._replace(shape=sized(t.name, value.shape)) for t, value in declared.items()}


def loosened(inputs: dict[Tensor, ValueType]) -> dict[Tensor, ValueType]:
    """With only what stock ONNX Runtime checks: no names of dimensions, and no scalars."""
    return {
        tensor: value._replace(shape=_without_names(value.shape) if value.shape else None)
        for tensor, value in inputs.items()
    }


def needs_loosening(graph: Graph, sizes: Sizes) -> bool:
    """Whether the given inputs have two sizes for one name, or a shape for a scalar."""
    seen: dict[str, int] = {}
    for tensor, value in declared_inputs(graph).items() if sizes.input_shapes else ():
        shape = sizes.input_shapes.get(tensor.name, ())
        if shape and value.shape == ():
            return True
        for dim, size in zip(value.shape or (), shape, strict=False):
            if isinstance(dim, str) and seen.setdefault(dim, size) != size:
                return True
    return False


def _without_names(shape: Shape) -> Shape:
    return tuple(dim if isinstance(dim, int) else None for dim in shape)


def _check_dims(dims: dict[str, int], names: set[str]) -> None:
    for name, size in dims.items():
        if name not in names:
            listed = ", ".join(f"`{known}`" for known in sorted(names)[:10])
            raise InputError(
                f"no input of the model has a dimension named `{name}`",
                hint=did_you_mean(name, names, most=3)
                or (f"the named dimensions are {listed}" if names else "none has a name"),
            )
        if not hasattr(size, "__index__") or not 0 <= size < 2**63:
            raise InputError(f"the dimension `{name}` cannot have the size {size!r}")
        dims[name] = int(size)


def _bind(name: str, declared: Shape | None, shape: tuple[int, ...], dims: dict[str, int]) -> None:
    if declared is None:
        return
    wanted = ", ".join("?" if dim is None else str(dim) for dim in declared)
    misfit = f'the input "{name}" has the shape {list(shape)}, but the model takes [{wanted}]'
    if len(declared) != len(shape):
        raise InputError(misfit)
    for dim, size in zip(declared, shape, strict=True):
        if isinstance(dim, str) and dims.setdefault(dim, size) != size:
            raise InputError(f"{misfit}, and `{dim}` is {dims[dim]} elsewhere")
        if isinstance(dim, int) and dim != size:
            raise InputError(misfit)
