"""One node with its operands, and the nodes that the survey starts from."""

import warnings
from collections import defaultdict
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import defs, helper, numpy_helper

from gepass.targets.onnx.types import ValueType, read_type, value_info
from tests.support.awkward_nodes import AWKWARD_NODES, RANDOM_NODES, SEQUENCE_NODES
from tests.support.onnx_nodes import as_value, one_node

_LARGEST_SEED = 6000
"""Elements."""


class Operand(NamedTuple):
    value: Any
    dtype: str
    containers: tuple = ()
    constant: bool = False

    @property
    def is_array(self):
        return not self.containers


class Form(NamedTuple):
    op: str
    domain: str
    version: int
    attributes: dict
    """`AttributeProto`s by name."""
    operands: tuple
    """None for an absent one."""
    outputs: tuple
    """Whether each is present."""
    dynamic: bool = False
    standard: list | None = None
    """The outputs that ONNX's own case expects, until the form is varied."""

    @property
    def schema(self):
        known = defs.has(self.op, self.version, self.domain)
        return defs.get_schema(self.op, self.version, self.domain) if known else None

    def formal(self, position):
        schema = self.schema
        return schema and schema.inputs[min(position, len(schema.inputs) - 1)]

    def varied(self, **changes):
        return self._replace(standard=None, **changes)

    def with_operands(self, changed):
        return self.varied(operands=tuple(changed.get(*pair) for pair in enumerate(self.operands)))

    def with_values(self, values):
        return self.with_operands(
            {at: self.operands[at]._replace(value=np.asarray(v)) for at, v in values.items()}
        )

    def feeds(self):
        return {f"x{at}": o.value for at, o in enumerate(self.operands) if o and not o.constant}

    def model(self):
        inputs = [f"x{at}" if operand else "" for at, operand in enumerate(self.operands)]
        outputs = [f"y{at}" if present else "" for at, present in enumerate(self.outputs)]
        for names in (inputs, outputs):
            while names and not names[-1]:
                names.pop()
        node = helper.make_node(self.op, inputs, outputs, "n", domain=self.domain)
        node.attribute.extend(self.attributes.values())
        graph = helper.make_graph(
            [node], "g", [], [onnx.ValueInfoProto(name=name) for name in outputs if name]
        )
        for name, operand in zip(inputs, self.operands, strict=False):
            if operand and operand.constant:
                graph.initializer.append(numpy_helper.from_array(operand.value, name))
            elif operand:
                shape = operand.value.shape if operand.is_array else None
                shape = shape and (None,) * len(shape) if self.dynamic else shape
                declared = ValueType(operand.dtype, shape, operand.containers)
                graph.input.append(value_info(name, declared))
        opsets = {"": 21, self.domain: self.version}
        imports = [helper.make_opsetid(*entry) for entry in opsets.items()]
        return helper.make_model(graph, ir_version=11, opset_imports=imports)

    def __str__(self):
        def show(operand):
            if operand is None or not operand.is_array:
                return str(operand and operand.containers)
            value = operand.value
            items = value.tolist() if value.size < 7 else list(value.shape)
            return f"{'const ' * operand.constant}{operand.dtype}{'#' * (value.size > 6)}{items}"

        settings = {n: helper.get_attribute_value(a) for n, a in self.attributes.items()}
        operands = ", ".join(map(show, self.operands))
        text = f"{self.op}-{self.version}({operands}) -> {sum(self.outputs)} {settings}"
        return " ".join(text.split())[:400] + " dynamic" * self.dynamic


def array_operand(array, constant=False):
    return Operand(array, "string" if array.dtype == object else array.dtype.name, (), constant)


@cache
def seeds():
    """Forms by the op's full name."""
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        cases = sorted(collect_testcases(None), key=lambda case: case.name)
    forms = []
    for case in cases:
        if len(case.model.graph.node) == 1 and not case.model.functions:
            inputs, outputs = case.data_sets[0]
            names = (value.name for value in case.model.graph.input)
            feeds = dict(zip(names, map(as_value, inputs), strict=False))
            forms.append(_form(case.model, feeds)._replace(standard=[*map(as_value, outputs)]))
    for op, inputs, settings in AWKWARD_NODES + RANDOM_NODES + SEQUENCE_NODES:
        forms.append(_form(*one_node(op, inputs, **settings)))
    by_op = defaultdict(list)
    for form in forms:
        if form.op not in ("Constant", "Loop", "Scan", "SequenceMap"):
            by_op[f"{form.domain}::{form.op}" if form.domain else form.op].append(form)
    return {
        op: [form for form in forms if _size(form) <= _LARGEST_SEED] or [min(forms, key=_size)]
        for op, forms in sorted(by_op.items())
    }


def _size(form):
    return sum(o.value.size for o in form.operands if o and o.is_array)


def _form(model, feeds):
    [node] = model.graph.node
    operands = {
        t.name: array_operand(numpy_helper.to_array(t), True) for t in model.graph.initializer
    }
    for declared in model.graph.input:
        dtype, _, containers, _ = read_type(declared.type)
        operands[declared.name] = Operand(feeds.get(declared.name), dtype, containers)
    return Form(
        node.op_type,
        node.domain,
        next(entry.version for entry in model.opset_import if entry.domain == node.domain),
        {attribute.name: attribute for attribute in node.attribute},
        tuple(operands.get(name) for name in node.input),
        tuple(map(bool, node.output)),
    )
