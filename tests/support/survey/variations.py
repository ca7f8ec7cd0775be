"""Forms that lie near a given one. Many are invalid, which stock ONNX Runtime then says."""

import re
from collections import defaultdict
from functools import cache

import numpy as np
from onnx import AttributeProto, defs, helper, numpy_helper

from gepass.targets.onnx.types import DTYPE_CODES, numpy_dtype, parse_type
from tests.support.survey.forms import array_operand
from tests.support.survey.values import converted, data_positions

_CHOICES = {
    "auto_pad": "NOTSET VALID SAME_UPPER SAME_LOWER",
    "direction": "forward reverse bidirectional LEFT RIGHT",
    "mode": "constant reflect edge wrap nearest linear cubic bilinear bicubic DCR CRD avg max",
    "padding_mode": "zeros border reflection",
    "nearest_mode": "round_prefer_floor round_prefer_ceil floor ceil",
    "coordinate_transformation_mode": "half_pixel half_pixel_symmetric pytorch_half_pixel "
    "align_corners asymmetric tf_half_pixel_for_nn tf_crop_and_resize output_half_pixel",
    "keep_aspect_ratio_policy": "stretch not_larger not_smaller",
    "reduction": "none add mul max min sum mean",
    "approximate": "none tanh",
    "norm": "MAX L1 L2",
    "post_transform": "NONE SOFTMAX LOGISTIC SOFTMAX_ZERO PROBIT",
    "kernel_type": "LINEAR POLY RBF SIGMOID",
}
_FLOATS = {"epsilon": [1e-3, 0.3], "scale": [1.0, 0.3], "low": [0.3, -0.75], "high": [2.5]}
"""Others make no sense, and ONNX Runtime ends the process on some."""
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")
_USUAL_TYPES = (
    *("bool", "float16", "float32", "float64", "bfloat16"),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
)
_OPTIONAL = defs.OpSchema.FormalParameterOption.Optional


@cache
def _all_versions():
    firsts = defaultdict(list)
    for schema in defs.get_all_schemas_with_history():
        firsts[schema.domain, schema.name].append(schema.since_version)
    return {key: sorted(versions) for key, versions in firsts.items()}


def versions(form):
    """The node in each other version of its op."""
    firsts = _all_versions().get((form.domain, form.op), [])
    # The last operator set of each version, because ONNX Runtime reads none before 7.
    for version in [*(first - 1 for first in firsts[1:]), *firsts[-1:]]:
        if form.schema.since_version != form.varied(version=version).schema.since_version:
            yield _in_version(form, version)


def _in_version(form, version):
    """Moves what is an attribute in one version and an operand in the other."""
    old, new = form.schema, form.varied(version=version).schema
    attributes = {name: a for name, a in form.attributes.items() if name in new.attributes}
    by_name = {formal.name: o for formal, o in zip(old.inputs, form.operands, strict=False)}
    for name, operand in by_name.items():
        if operand and name.lower() in new.attributes and operand.is_array and operand.value.size:
            kind = new.attributes[name.lower()].type.name
            items = operand.value.astype(int if "INT" in kind else float).ravel().tolist()
            value = items if kind.endswith("S") else items[0]
            attributes[name.lower()] = helper.make_attribute(name.lower(), value)
    operands = list(form.operands[: new.max_input])
    for at, formal in enumerate(new.inputs):
        moved = form.attributes.get(formal.name)
        if moved or (formal.name in by_name and len(old.inputs) != len(new.inputs)):
            operands += [None] * (at + 1 - len(operands))
            operands[at] = _as_operand(moved) if moved else by_name[formal.name]
    outputs = form.outputs[: new.max_output]
    return form.varied(
        version=version, attributes=attributes, operands=tuple(operands), outputs=outputs
    )


def _as_operand(attribute):
    value = np.array(helper.get_attribute_value(attribute))
    return array_operand(value.astype("f") if value.dtype.kind == "f" else value, True)


def types(form):
    """Each type variable in each type that it allows."""
    for constraint in form.schema.type_constraints if form.schema else ():
        allowed = {parse_type(text).dtype for text in constraint.allowed_type_strs}
        positions = [
            at
            for at, operand in enumerate(form.operands)
            if operand and form.formal(at).type_str == constraint.type_param_str
        ]
        for dtype in sorted(allowed & set(DTYPE_CODES)):
            if positions:
                yield retyped(form, positions, dtype)
                continue
            for name in set(_TYPE_ATTRIBUTES) & set(form.schema.attributes):
                if form.schema.attributes[name].type.name == "INT":
                    yield _with_attribute(form, name, DTYPE_CODES[dtype])
            if form.op == "ConstantOfShape":
                value = converted(np.array([3.5]), dtype)
                yield _with_attribute(form, "value", numpy_helper.from_array(value))


def retyped(form, positions, dtype):
    operands = {at: form.operands[at] for at in positions}
    return form.with_operands(
        {at: o._replace(value=converted(o.value, dtype), dtype=dtype) for at, o in operands.items()}
    )


def conversions(form):
    """For Cast and CastLike, whose code differs for each pair of types."""
    for source in _USUAL_TYPES:
        yield from (
            other
            for other in types(retyped(form, [0], source))
            if other.operands[0].dtype == source
        )


def fractions(form):
    """Fractional attributes on each type of integer, which two single steps seldom reach."""
    entries = form.schema.attributes.items() if form.schema else ()
    names = sorted(name for name, entry in entries if entry.type.value == AttributeProto.FLOAT)
    for other in types(form) if names and form.operands and form.operands[0] else ():
        if "int" in other.operands[0].dtype:
            for value in (1.5, 0.3, -2.75):
                together = other
                for name in names:
                    yield _with_attribute(other, name, value)
                    together = _with_attribute(together, name, value)
                yield together


def attributes(form):
    """Each attribute left out, and with other values."""
    for name, entry in sorted(form.schema.attributes.items()) if form.schema else ():
        written = form.attributes.get(name)
        if written and not entry.required:
            yield form.varied(attributes={n: a for n, a in form.attributes.items() if n != name})
        current = helper.get_attribute_value(written) if written else None
        for value in _other_values(form, name, entry.type.value, current):
            if value != current and name not in _TYPE_ATTRIBUTES:
                yield _with_attribute(form, name, value)


def _other_values(form, name, kind, current):
    first = form.operands[0] if form.operands else None
    rank = first.value.ndim if first and first.is_array else 0
    spatial = max(rank - 2, 1)
    if kind == AttributeProto.STRING:
        return [choice.encode() for choice in _CHOICES.get(name, "").split()]
    if kind == AttributeProto.FLOAT:
        return _FLOATS.get(name, [0.0, 1.0, 0.3, 2.5, -0.75])
    if kind == AttributeProto.INT:
        if re.search("axis|^k$|ignore_index|window_size", name):
            return [0, 1, 2, -1, -2]
        if re.search("output_mode|sampling_ratio|batch_dims|block_size", name):
            return [0, 1, 2, 3]
        counts = "num_|size|^p$|group|^output_|_length|^n_|precision|stash_type"
        return [1, 2, 3] if re.search(counts, name) else [0, 1]
    lists = {
        "pads": [[0] * 2 * spatial, [1] * 2 * spatial, [1, 0, 2][:spatial] + [0, 2, 1][:spatial]],
        "axes": [[0], [1], [-1], [rank - 1, 0], [-2, -1]],
        "perm": [list(range(rank)), [*range(1, rank), 0]],
        "output_padding": [[0] * spatial, [1] * spatial],
        "activations": [[b"Relu"], [b"Sigmoid", b"Relu"], [b"HardSigmoid", b"Tanh", b"Relu"]],
    }
    steps = [[1] * spatial, [2] * spatial, [3, 1, 2][:spatial]]
    lists |= dict.fromkeys(("strides", "dilations", "kernel_shape"), steps)
    return [items for items in lists.get(name, ()) if items]


def _with_attribute(form, name, value):
    return form.varied(attributes=form.attributes | {name: helper.make_attribute(name, value)})


def ports(form):
    """Each optional operand left out, and each optional output left out or added."""
    if form.schema is None:
        return
    for at, operand in enumerate(form.operands):
        if operand and form.formal(at).option == _OPTIONAL:
            yield form.with_operands({at: None})
    outputs = form.outputs + (False,) * (len(form.schema.outputs) - len(form.outputs))
    for at, formal in enumerate(form.schema.outputs):
        if formal.option == _OPTIONAL and sum(outputs) > outputs[at]:
            yield form.varied(outputs=(*outputs[:at], not outputs[at], *outputs[at + 1 :]))


def shapes(form):
    """Other ranks, sizes and broadcasts, and indices from the end."""
    arrays = {at: o.value for at, o in enumerate(form.operands) if o and o.is_array}
    if 0 not in arrays or not arrays[0].size:
        return
    first, data = arrays[0], data_positions(form)
    alike = [at for at, array in arrays.items() if array.shape == first.shape]
    for change in (_doubled, _lengthened, lambda a: np.stack([a, a], -1), _first_row, _scalar):
        yield form.with_values({at: change(arrays[at]) for at in alike})
    for size in sorted(set(first.shape)):
        for other in {1, size + 2} - {size}:
            yield form.with_values({at: resized(a, size, other) for at, a in arrays.items()})
    for at, array in arrays.items():
        if array.size == 1:
            yield form.with_values({at: array.reshape(() if array.ndim else (1,))})
        if at in data and array.size and len(data) > 1:
            for change in (_doubled, _first_row, _scalar, lambda a: np.atleast_1d(a)[..., :1]):
                yield form.with_values({at: change(array)})
        elif at not in data and array.dtype.kind == "i" and array.size:
            for changed in (-1 - array, array + 1, array * 0, np.flip(array)):
                yield form.with_values({at: np.array(changed, array.dtype)})


def _doubled(array):
    return np.stack([array, np.flip(array)]) if array.ndim else np.full(2, array, array.dtype)


def _lengthened(array):
    return np.concatenate([np.atleast_1d(array), np.flip(np.atleast_1d(array))])


def _first_row(array):
    return array[0, ...] if array.ndim else array


def _scalar(array):
    return array.reshape(-1)[:1].reshape(())


def resized(array, size, other):
    """With `other` for the size of every axis that has `size`."""
    for axis in np.flatnonzero(np.array(array.shape) == size):
        array = array.take(np.arange(other), axis, mode="wrap")
    return array


def feeding(form):
    """Weights and settings as constants or fed, under fixed or dynamic sizes."""
    data = data_positions(form)
    later = {at: o for at, o in enumerate(form.operands) if at and o and o.is_array}
    yield form.varied(dynamic=not form.dynamic)
    for constants in (set(), set(later), set(later) - set(data)):
        changed = {at: o._replace(constant=at in constants) for at, o in later.items()}
        if any(changed[at].constant != later[at].constant for at in later):
            yield form.with_operands(changed)
            yield form.with_operands(changed).varied(dynamic=not form.dynamic)


def widened(form):
    """The node in the nearest types that ONNX Runtime may have a kernel for."""
    data = [at for at in data_positions(form) if form.operands[at].dtype in _USUAL_TYPES[1:]]
    floats = [at for at in data if "float" in form.operands[at].dtype]
    integers = [at for at in data if numpy_dtype(form.operands[at].dtype).kind in "iu"]
    if floats:
        yield retyped(form, floats, "float32")
    elif integers:
        yield from (retyped(form, integers, dtype) for dtype in ("int64", "int32"))
