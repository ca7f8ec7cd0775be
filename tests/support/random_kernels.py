"""Random graphs of native's ops, in which rounding is never amplified."""

import math
import random

import numpy as np
from onnx import TensorProto, helper

from tests.support.native_kernels import model_of

SIZES = (1, 1, 2, 2, 3, 4, 4, 5, 6, 8, 12, 17, 35)
MAX_ELEMENTS = 40_000


def random_kernel(seed):
    """A model and its feeds."""
    return _Maker(seed).finish()


def resized_feeds(feeds, seed):
    """Every dimension of one size gets another. Lists of integers, such as axes, stay."""
    choose = random.Random(seed).choice
    data = {name: x for name, x in feeds.items() if x.dtype != np.int64 or name == "in0"}
    old = choose([size for x in data.values() for size in x.shape] or [0])
    new = choose([old + 1, 2 * old, max(old - 1, 1)])
    return feeds | {
        name: np.resize(x, [new if size == old else size for size in x.shape])
        for name, x in data.items()
    }


class _Maker:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.dtype = self.random.choice(["float32"] * 3 + ["float64", "int32", "int64"])
        self.nodes, self.feeds, self.constants, self.shapes = [], {}, {}, {}
        self.computed = []

    def finish(self):
        choose = self.random.choice
        moves = [self.unary, self.binary, self.binary, self.where, self.reshape, self.reshape]
        moves += [self.transpose, self.slice, self.expand, self.concat, self.split, self.squeeze]
        moves += [
            self.reduce,
            self.normalise,
            self.multiply,
            self.multiply,
            self.convolve,
            self.attend,
        ]
        moves += [self.gather, self.pad, self.triangle, self.accumulate, self.measure]
        moves += [self.compact, self.fused]
        self.fresh(self.any_shape())
        for _ in range(self.random.randint(2, 14)):
            if self.random.random() < 0.05:
                self.fresh(self.any_shape())
            names = list(self.shapes)
            x = names[-1] if self.random.random() < 0.7 else choose(names)
            choose(moves)(x, self.shapes[x])
        self.unary(list(self.shapes)[-1], list(self.shapes.values())[-1])
        kept = [name for name in self.computed[:-1] if self.random.random() < 0.25]
        outputs = [*kept, self.computed[-1]]
        dynamic = self.random.random() < 0.5
        model = model_of(self.nodes, self.feeds, outputs, self.constants, dynamic=dynamic)
        return model, self.feeds

    def any_shape(self):
        shape = [
            self.random.choice(SIZES) for _ in range(self.random.choice([0, 1, 2, 2, 3, 3, 4]))
        ]
        if shape and self.random.random() < 0.04:
            shape[self.random.randrange(len(shape))] = 0
        return tuple(shape) if math.prod(shape) <= MAX_ELEMENTS else self.any_shape()

    def given(self, array, constant):
        name = f"in{len(self.feeds) + len(self.constants)}"
        (self.constants if constant else self.feeds)[name] = array
        return name

    def fresh(self, shape):
        scale = 1 if "float" in self.dtype else 4
        array = np.array(self.numbers.uniform(-scale, scale, shape), self.dtype)
        name = self.given(array, self.feeds and self.random.random() < 0.3)
        self.shapes[name] = shape
        return name

    def integers(self, numbers):
        """A constant, a feed, or the result of other members."""
        array, way = np.array(numbers, np.int64), self.random.random()
        if way < 0.9:
            return self.given(array, way < 0.7)
        return self.node("Sub", [self.given(array + 1, False), self.given(np.int64([1]), True)])

    def node(self, op, inputs, *shapes, **attrs):
        names = [f"v{len(self.nodes)}_{i}" for i in range(len(shapes) or 1)]
        self.nodes.append(helper.make_node(op, inputs, names, **attrs))
        self.shapes.update(zip(names, map(tuple, shapes), strict=False))
        self.computed += names
        return names[0]

    def partner(self, shape):
        def fits(other):
            try:
                return math.prod(np.broadcast_shapes(shape, other)) <= MAX_ELEMENTS
            except ValueError:
                return False

        if self.random.random() < 0.6:
            return self.random.choice([name for name, own in self.shapes.items() if fits(own)])
        tail = shape[self.random.randint(0, len(shape)) :]
        return self.fresh(tuple(size if self.random.random() < 0.6 else 1 for size in tail))

    def unary(self, x, shape):
        ops = ["Neg", "Abs", "Identity"]
        ops += {"float32": ["Tanh", "Sigmoid", "Sin", "Cos", "Erf", "Relu", "Softplus"]}.get(
            self.dtype, ["Tanh", "Sin", "Relu"] if self.dtype == "float64" else ["Sign"]
        )
        self.node(self.random.choice(ops), [x], shape)

    def binary(self, x, shape):
        y = self.partner(shape)
        op = self.random.choice(["Add", "Sub", "Mul", "Max", "Min"])
        self.node(op, self.random.sample([x, y], 2), np.broadcast_shapes(shape, self.shapes[y]))

    def where(self, x, shape):
        y = self.partner(shape)
        shape = np.broadcast_shapes(shape, self.shapes[y])
        tested = self.fresh(shape[self.random.randint(0, len(shape)) :])
        chosen = self.node("Less", [tested, self.given(np.zeros((), self.dtype), True)])
        if self.random.random() < 0.3:
            chosen = self.node("Cast", [chosen], to=TensorProto.INT32)
            chosen = self.node("Cast", [chosen], to=TensorProto.BOOL)
        self.node("Where", [chosen, x, y], shape)

    def reshape(self, x, shape):
        left, sizes = math.prod(shape), []
        if not left:
            return
        kept = self.random.randint(0, len(shape))
        sizes, left = list(shape[:kept]), math.prod(shape[kept:])
        for _ in range(self.random.randint(0, 2)):
            sizes.append(self.random.choice([n for n in range(1, 41) if left % n == 0]))
            left //= sizes[-1]
        sizes.append(left)
        if len(sizes) <= 5:
            asked = [*sizes[:-1], self.random.choice([left, -1])]
            self.node("Reshape", [x, self.integers(asked)], sizes)

    def transpose(self, x, shape):
        if shape:
            order = self.random.sample(range(len(shape)), len(shape))
            self.node("Transpose", [x], [shape[axis] for axis in order], perm=order)

    def slice(self, x, shape):
        if shape and all(shape):
            axis, step = self.random.randrange(len(shape)), self.random.choice([1, 1, 1, 2, -1, -3])
            ends = [self.random.randrange(shape[axis]), self.random.randint(1, shape[axis] + 3)]
            start, end = sorted(ends, reverse=step < 0)
            sizes = np.empty(shape, bool)[(slice(None),) * axis + (slice(start, end, step),)].shape
            operands = [self.integers([number]) for number in (start, end, axis, step)]
            self.node("Slice", [x, *operands], sizes)

    def expand(self, x, shape):
        sizes = [self.random.choice([1, 3, 4]) if size == 1 else size for size in (1, *shape)]
        if len(sizes) <= 5 and math.prod(sizes) <= MAX_ELEMENTS:
            self.node("Expand", [x, self.integers(sizes)], sizes)

    def concat(self, x, shape):
        if not shape or not all(shape) or math.prod(shape) > MAX_ELEMENTS // 4:
            return
        axis = self.random.randrange(len(shape))

        def others(sizes):
            return len(sizes), sizes[:axis], sizes[axis + 1 :]

        self.fresh((*shape[:axis], self.random.choice([0, 1, 2, 5]), *shape[axis + 1 :]))
        alike = [name for name, own in self.shapes.items() if others(own) == others(shape)]
        parts = [x, *self.random.choices(alike, k=self.random.randint(1, 2))]
        self.random.shuffle(parts)
        joined = sum(self.shapes[part][axis] for part in parts)
        sizes = (*shape[:axis], joined, *shape[axis + 1 :])
        if math.prod(sizes) <= MAX_ELEMENTS:
            self.node("Concat", parts, sizes, axis=axis)

    def split(self, x, shape):
        if shape:
            axis = self.random.randrange(len(shape))
            first = shape[axis] // self.random.choice([2, 3])
            sizes = [first, shape[axis] - first]
            shapes = [(*shape[:axis], size, *shape[axis + 1 :]) for size in sizes]
            self.node("Split", [x, self.integers(sizes)], *shapes, axis=axis)

    def squeeze(self, x, shape):
        if 1 in shape:
            axis = shape.index(1)
            self.node("Squeeze", [x, self.integers([axis])], shape[:axis] + shape[axis + 1 :])
        elif len(shape) < 5:
            axis = self.random.randint(0, len(shape))
            self.node("Unsqueeze", [x, self.integers([axis])], (*shape[:axis], 1, *shape[axis:]))

    def reduce(self, x, shape):
        if not shape or not all(shape):
            return
        count, keep = self.random.randint(1, len(shape)), self.random.random() < 0.7
        axes = range(len(shape) - count, len(shape))
        if self.random.random() < 0.3:
            axes = self.random.sample(range(len(shape)), count)
        sizes = np.empty(shape, bool).any(tuple(axes), keepdims=keep).shape
        ops = ["ReduceMax", "ReduceMin", "ReduceMean"]
        ops += ["ReduceSum"] * (math.prod(shape[axis] for axis in axes) < 20)
        operands = [x, self.integers(list(axes))]
        result = self.node(self.random.choice(ops), operands, sizes, keepdims=keep)
        if keep and self.random.random() < 0.6:
            self.node("Sub", [x, result], shape)

    def normalise(self, x, shape):
        if not shape or not all(shape) or "float" not in self.dtype:
            return
        axis = self.random.choice([-1, self.random.randrange(len(shape))])
        if self.random.random() < 0.5:
            self.node("Softmax", [x], shape, axis=axis)
        else:
            operands = [x, self.fresh(shape[axis:]), self.fresh(shape[axis:])]
            self.node("LayerNormalization", operands, shape, axis=axis, epsilon=0.5)

    def weights(self, shape, terms):
        """Small enough that a sum of so many terms does not grow."""
        array = np.array(self.numbers.uniform(-1, 1, shape) / max(terms, 1), self.dtype)
        return self.given(array, self.random.random() < 0.7)

    def multiply(self, x, shape):
        columns = self.random.choice([*SIZES, 70, shape[-1] if shape else 1])
        result = (*shape[:-1], columns)
        if self.dtype == "float32" and len(shape) > 1 and 0 < math.prod(result) <= MAX_ELEMENTS:
            batch = shape[self.random.choice([-2, -2, 0]) : -2]
            sizes = (*batch, shape[-1], columns)
            products = [
                self.node("MatMul", [x, self.weights(sizes, shape[-1])], result)
                for _ in range(self.random.choice([1, 1, 2]))
            ]
            if len(products) == 2:
                self.node("Mul", products, result)

    def compact(self, x, shape):
        """A matmul by float16, int8 or 4-bit weights."""
        columns = self.random.choice([*SIZES, 70])
        result = (*shape[:-1], columns)
        if self.dtype != "float32" or len(shape) < 2 or not 0 < math.prod(result) <= MAX_ELEMENTS:
            return
        depth, kind = shape[-1], self.random.choice(["float16", "int8", "blocks"])
        if not depth:
            return
        if kind == "blocks":
            count = -(-depth // 16)
            codes = self.given(self.numbers.integers(0, 256, (columns, count, 8), np.uint8), True)
            scales = self.given(self.numbers.random((columns, count), np.float32) / 8 / depth, True)
            attrs = {
                "K": depth,
                "N": columns,
                "bits": 4,
                "block_size": 16,
                "domain": "com.microsoft",
            }
            self.node("MatMulNBits", [x, codes, scales], result, **attrs)
            return
        numbers = self.numbers.uniform(-127, 127, (depth, columns))
        if kind == "float16":
            stored = self.given(np.float16(numbers / 127 / depth), True)
            weights = self.node("Cast", [stored], to=TensorProto.FLOAT)
        else:
            parts = np.int8(numbers), np.array(1 / 127 / depth, np.float32)
            weights = self.node("DequantizeLinear", [self.given(part, True) for part in parts])
        self.computed.pop()
        self.node("MatMul", [x, weights], result)

    def fused(self, x, shape):
        if self.dtype == "float32" and len(shape) in (2, 3) and all(shape):
            contrib, row = {"domain": "com.microsoft"}, self.fresh(shape[-1:])
            op = self.random.choice(["BiasGelu", "FastGelu", "SkipSimplifiedLayerNormalization"])
            if op.endswith("Gelu"):
                self.node(op, [x, row], shape, **contrib)
            else:
                self.node(op, [x, self.fresh(shape), row], shape, epsilon=0.5, **contrib)

    def convolve(self, x, shape):
        if self.dtype == "float32" and len(shape) == 3 and 0 < math.prod(shape) < MAX_ELEMENTS / 20:
            (batch, depth, length), channels = shape, self.random.choice([1, 3, 8])
            stride = self.random.choice([1, 1, 2])
            op, sizes, length = self.random.choice(
                [
                    ("Conv", (channels, depth, 3), (length - 1) // stride + 1),
                    ("ConvTranspose", (depth, channels, 3), (length - 1) * stride + 1),
                ]
            )
            operands = [x, self.weights(sizes, 3 * depth)]
            self.node(op, operands, (batch, channels, length), pads=[1, 1], strides=[stride])

    def attend(self, x, shape):
        if self.dtype == "float32" and len(shape) > 1 and 0 < math.prod(shape) < MAX_ELEMENTS / 40:
            keys = self.random.choice(SIZES)
            scores = (*shape[:-1], keys)
            self.node(
                "MatMul", [x, self.weights((*shape[:-2], shape[-1], keys), shape[-1])], scores
            )
            self.random.choice([self.unary, self.binary])(self.computed[-1], scores)
            scores = self.shapes[self.computed[-1]]
            weights = self.node("Softmax", [self.computed[-1]], scores)
            values = self.weights((*scores[:-2], scores[-1], 5), 1)
            self.node("MatMul", [weights, values], (*scores[:-1], 5))

    def gather(self, x, shape):
        if shape and 0 < math.prod(shape) < MAX_ELEMENTS / 20:
            axis, own = (
                self.random.randrange(len(shape)),
                self.random.choice([(), (1,), (19,), (2, 3)]),
            )
            indices = self.integers(self.numbers.integers(-shape[axis], shape[axis], own or (1,)))
            sizes = (*shape[:axis], *(own or (1,)), *shape[axis + 1 :])
            self.node("Gather", [x, indices], sizes, axis=axis)

    def pad(self, x, shape):
        if shape and 0 < math.prod(shape) < MAX_ELEMENTS / 20:
            axis, mode = self.random.randrange(len(shape)), self.random.choice(["constant", "edge"])
            pads = [self.random.randint(0, 3), self.random.randint(0, 3)]
            sizes = (*shape[:axis], shape[axis] + sum(pads), *shape[axis + 1 :])
            self.node("Pad", [x, self.integers(pads), "", self.integers([axis])], sizes, mode=mode)

    def triangle(self, x, shape):
        if len(shape) > 1 and self.dtype != "int32":
            self.node("Trilu", [x], shape, upper=self.random.randint(0, 1))

    def accumulate(self, x, shape):
        axis = self.random.randrange(len(shape) or 1)
        if shape and shape[axis] < 20:
            operands = [x, self.given(np.array(axis), True)]
            self.node("CumSum", operands, shape, reverse=self.random.randint(0, 1))

    def measure(self, x, shape):
        """Size arithmetic, as exporters write it: flatten, and add the positions."""
        if len(shape) > 1 and all(shape):
            last = self.node("Gather", [self.node("Shape", [x]), self.given(np.array(-1), True)])
            ends = [self.given(np.array(number), True) for number in (0, 1)]
            positions = self.node("Range", [ends[0], last, ends[1]])
            ramp = self.node(
                "Cast", [positions], to=helper.np_dtype_to_tensor_dtype(np.dtype(self.dtype))
            )
            sizes = [self.integers([-1]), self.node("Unsqueeze", [last, self.integers([0])])]
            flat = (math.prod(shape[:-1]), shape[-1])
            self.node(
                "Min",
                [self.node("Reshape", [x, self.node("Concat", sizes, axis=0)], flat), ramp],
                flat,
            )
