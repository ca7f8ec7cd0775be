"""Values from ONNX Runtime, with no gepass code in between."""

import numpy as np
import onnx
import onnxruntime
import pytest

VERSION = tuple(map(int, onnxruntime.__version__.split(".")[:2]))


def wrong_in_older_stock(fault, right_in=(1, 32)):
    """A mark for a test that holds gepass against what an older ONNX Runtime gets wrong."""
    return pytest.mark.skipif(right_in > VERSION, reason=f"an older ONNX Runtime {fault}")


def stock_session(model, threads=1, *, exact_sums=False):
    options = onnxruntime.SessionOptions()
    if exact_sums:
        options.add_session_config_entry("session.disable_quant_qdq", "1")
    options.log_severity_level = 4
    options.intra_op_num_threads = threads
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])


def stock_values(session, feeds):
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, feeds), strict=True))


def assert_same(ours, expected, tolerance=1e-5):
    if isinstance(expected, dict):
        assert list(ours) == list(expected)
        ours, expected = list(ours.values()), list(expected.values())
    if isinstance(expected, list):
        assert isinstance(ours, list)
        for item, expected_item in zip(ours, expected, strict=True):
            assert_same(item, expected_item, tolerance)
    elif expected is None:
        assert ours is None
    elif expected.dtype.kind == "f":
        np.testing.assert_allclose(ours, expected, tolerance, tolerance, strict=True)
    else:
        np.testing.assert_array_equal(ours, expected, strict=True)
