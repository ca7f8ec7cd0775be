"""The `openvino` engine, which is an extra."""

from importlib.util import find_spec

import pytest

from gepass.backends.openvino.engine import OpenVinoEngine
from gepass.ir import EngineSpec

needs_openvino = pytest.mark.skipif(not find_spec("openvino"), reason="needs the openvino extra")


def openvino(**options):
    engine = OpenVinoEngine(EngineSpec("ov", "openvino", options=options), 1)
    engine.initialise()
    return engine
