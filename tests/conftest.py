import os
import signal
from pathlib import Path

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    os.environ["GEPASS_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True, scope="session")
def ctrl_c_interrupts():
    """A shell starts a background job with SIGINT ignored, and Python leaves it so."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def shared():
    folder = Path(__file__).parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("reads other people's files from ../shared, which is not here")
    return folder


@pytest.fixture(autouse=True)
def every_plan_is_verified(request, monkeypatch):
    if request.node.get_closest_marker("bench"):
        return
    from gepass import driver
    from gepass.lowering import lower
    from gepass.verify import check_plan

    def lower_and_check(plan, registry, generators=None):
        lowered = lower(plan, registry, generators)
        check_plan(plan, lowered, registry)
        return lowered

    monkeypatch.setattr(driver, "lower", lower_and_check)
