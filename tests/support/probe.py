"""Plug-in engines that keep a log, for tests to subclass and steer."""

import sys
import threading

import numpy as np

from gepass.engines import catalog
from gepass.engines.interface import YES, Engine, OpInfo, no
from gepass.engines.tasks import BufferTask, Layout, Task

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


class RowLaunch:
    def __init__(self, task, layout):
        self.task, self.extent, self.grain = task, layout.output_shapes[0][0], task.engine.grain

    def __call__(self, feeds, outputs, begin, end):
        assert all(array.flags.c_contiguous and array.flags.aligned for array in feeds)
        results = self.task.launch([feed[begin:end] for feed in feeds])
        for output, result in zip(outputs, results, strict=True):
            output[begin:end] = result


class ProbeBufferTask(Logged, BufferTask):
    def bind(self, layout):
        return RowLaunch(self, layout)


class BufferProbe(Probe):
    """Its tasks write into gepass's buffers. All of a kernel's tensors have one shape."""

    task = ProbeBufferTask
    many_bins = True
    grain = 1

    def layout(self, kernel, feeds):
        return Layout((feeds[0].shape,) * len(kernel.outputs))

    def shape_function(self, kernel):
        def function(feeds):
            self.log.append(("layout", None))
            return self.layout(kernel, feeds)

        function.value_feeds = ()
        return function


def install(monkeypatch, engine, name="probe", settings=""):
    """Make `engine` a backend with a fresh log. Gives the rule text that declares it, cheapest."""
    monkeypatch.setattr(engine, "log", [], raising=False)
    monkeypatch.setattr(engine, "threads_seen", set(), raising=False)
    monkeypatch.setattr(sys.modules[__name__], f"installed_{name}", engine, raising=False)
    plug_ins = {**catalog._plug_ins(), name: f"{__name__}:installed_{name}"}
    monkeypatch.setattr(catalog, "_plug_ins", lambda: plug_ins)
    return f'engine {name} {{\n backend = "{name}"\n cost = 0\n {settings}\n}}\n'
