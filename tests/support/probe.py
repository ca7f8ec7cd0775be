"""Plug-in engines that keep a log, for tests to subclass and steer."""

import sys
import threading

import numpy as np

from gepass.backends import catalog
from gepass.engines.executable import Binding, BoundShapes, Executable
from gepass.engines.interface import YES, Engine, OpInfo, no
from gepass.engines.slices import spread
from gepass.engines.tasks import Task

OPS = {"Add": np.add, "Mul": np.multiply, "Neg": np.negative, "Abs": np.abs, "Identity": np.asarray}


def evaluate(kernel, feeds):
    values = dict(zip(kernel.feeds, feeds, strict=True))
    values |= {t: t.constant.array() for t in kernel.inputs if t.is_const}
    for node in kernel.members:
        values[node.outputs[0]] = OPS[node.op](*(values[t] for t in node.inputs))
    return [values[tensor] for tensor in kernel.outputs]


class Logged:
    def __init__(self, engine, kernel, bin):
        self.engine, self.kernel, self.bin = engine, kernel, bin
        self.loaded = False

    def load(self):
        self.loaded = True
        self.engine.log.append(("load", self.bin))

    def unload(self):
        self.loaded = False
        self.engine.log.append(("unload", self.bin))

    def launch(self, feeds):
        self.engine.log.append(("launch", self.bin))
        self.engine.threads_seen.add(threading.get_ident())
        outputs = self.engine.compute(self.kernel, feeds)
        assert self.loaded
        return outputs


class ProbeTask(Logged, Task):
    pass


class Probe(Engine):
    """Its tasks allocate their own outputs."""

    task = ProbeTask

    def ops(self):
        return [OpInfo(op) for op in OPS]

    def supports(self, node):
        return YES if node.op in OPS else no("it is no op of the probe")

    def compile(self, kernel, bin):
        self.log.append(("compile", bin))
        return self.task(self, kernel, bin)

    def compute(self, kernel, feeds):
        return evaluate(kernel, feeds)

    def create_session(self):
        self.log.append(("create_session", None))

    def destroy_session(self):
        self.log.append(("destroy_session", None))

    @classmethod
    def calls(cls, name):
        """The bin of each call of that name."""
        return [bin for called, bin in cls.log if called == name]


class ProbeExecutable(Logged, Executable):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.load()

    def bind(self, feeds):
        self.engine.log.append(("bind", self.bin))
        return Binding(self.fill, self.engine.output_shapes(self.kernel, feeds))

    def fill(self, feeds, outputs, workspace, on_stop):
        def rows(begin, end):
            results = self.launch([feed[begin:end] for feed in feeds])
            for output, result in zip(outputs, results, strict=True):
                output[begin:end] = result

        assert all(array.flags.c_contiguous and array.flags.aligned for array in feeds)
        threads = self.engine.threads if self.engine.slice_axes(self.kernel) else 1
        spread(rows, len(outputs[0]), self.engine.grain, threads)
        return outputs


class BufferProbe(Probe):
    """Its executables write into gepass's buffers. All of a kernel's tensors have one shape."""

    task = ProbeExecutable
    many_bins = True
    grain = 1

    def shape_function(self, kernel):
        return BoundShapes(lambda: self.compile(kernel, None))

    def output_shapes(self, kernel, feeds):
        return [feeds[0].shape] * len(kernel.outputs)


def install(monkeypatch, engine, name="probe", settings=""):
    """Make `engine` a backend with a fresh log. Gives the rule text that declares it, cheapest."""
    monkeypatch.setattr(engine, "log", [], raising=False)
    monkeypatch.setattr(engine, "threads_seen", set(), raising=False)
    monkeypatch.setattr(sys.modules[__name__], f"installed_{name}", engine, raising=False)
    plug_ins = {**catalog._plug_ins(), name: f"{__name__}:installed_{name}"}
    monkeypatch.setattr(catalog, "_plug_ins", lambda: plug_ins)
    return f'engine {name} {{\n backend = "{name}"\n cost = 0\n {settings}\n}}\n'
