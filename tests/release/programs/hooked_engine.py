"""A plug-in engine that overrides every documented hook, and notes each call."""

import numpy as np

import gepass

CALLS = []
BINS = []
LAUNCHED_SHAPES = []
FUNCTIONS = {"Relu": lambda x: np.maximum(x, 0), "Neg": np.negative, "Abs": np.abs, "Add": np.add}


class HookedEngine(gepass.Engine):
    composite = True
    many_bins = True
    options = {"lossy": str, "alone": str, "exact": str}  # noqa: RUF012

    def __init__(self, spec, threads):
        super().__init__(spec, threads)
        assert (self.spec.name, self.spec.backend, self.threads) == ("mine", "hooked", 2)
        assert (spec.cost, spec.bins, spec.automatic) == (1, "pow2", True)
        assert spec.composite
        assert spec.memory in ("host", "card")

    def initialise(self):
        CALLS.append("initialise")

    def refresh(self):
        CALLS.append("refresh")
        return False

    def ops(self):
        return [gepass.OpInfo(op, ("float32",), formats=(), domain="") for op in FUNCTIONS]

    def supports(self, node):
        CALLS.append("supports")
        if node.op not in FUNCTIONS:
            return gepass.Support(False, f"it has no {node.op}")
        return gepass.Support(True, static_only=node.op == self.spec.options.get("exact"))

    def keeps_precision(self, node):
        return gepass.Support(node.op != self.spec.options.get("lossy"), reason="it rounds")

    def can_fuse(self, node):
        return gepass.Support(node.op != self.spec.options.get("alone"), reason="it stands alone")

    def can_fold(self, node):
        return True

    def can_wait(self):
        return False

    def slice_axes(self, kernel):
        return (0,)

    def create_session(self):
        CALLS.append("create_session")

    def compile(self, kernel, bin):
        CALLS.append("compile")
        BINS.append(bin)
        return HookedTask(kernel)

    def destroy_session(self):
        CALLS.append("destroy_session")

    def finalise(self):
        CALLS.append("finalise")


class HookedTask(gepass.Task):
    def __init__(self, kernel):
        self.kernel = kernel

    def load(self):
        CALLS.append("load")
        self.constants = {t: t.constant.array() for t in self.kernel.inputs if t.is_const}

    def launch(self, feeds):
        CALLS.append("launch")
        assert all(isinstance(feed, np.ndarray) for feed in feeds)
        LAUNCHED_SHAPES.append([feed.shape for feed in feeds])
        values = self.constants | dict(zip(self.kernel.feeds, feeds, strict=True))
        for node in self.kernel.members:
            values[node.outputs[0]] = FUNCTIONS[node.op](*(values[t] for t in node.inputs))
        return [values[tensor] for tensor in self.kernel.outputs]

    def unload(self):
        CALLS.append("unload")
