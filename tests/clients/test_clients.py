"""Published programs, unchanged, give their usual results through `gepass.InferenceSession`.

`make test-clients` installs them in an environment of their own, and runs these there.
"""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import gepass
from tests.support.models import DOWNLOADS, real_model

pytestmark = pytest.mark.clients
ROOT = Path(__file__).parents[2]
CUT = """
rule on_native { match n: LeakyRelu | Tanh  where supports(native, n)  place n on native }
rule on_host { match n: Shape  place n on host }
"""


@pytest.fixture(params=["the shipped rules", "a policy that cuts"])
def on_stock_and_on_gepass(request, monkeypatch, tmp_path):
    """Calls a function twice, the second time with stock's class replaced."""
    cuts = request.param == "a policy that cuts"
    (tmp_path / "cut.ge").write_text(CUT)
    sessions = []

    def make_session(*arguments, **keywords):
        rules = tmp_path / "cut.ge" if cuts else None
        sessions.append(gepass.InferenceSession(*arguments, **keywords, rules=rules))
        return sessions[-1]

    def both(use):
        usual = use()
        monkeypatch.setattr(onnxruntime, "InferenceSession", make_session)
        ours = use()
        [session] = sessions
        assert session.plan.stats()["peak_bytes"] > 0
        assert not cuts or len({node["engine"] for node in session.plan.report()["nodes"]}) == 3
        return usual, ours

    return both


def test_piper_says_the_same(on_stock_and_on_gepass):
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice, SynthesisConfig

    repository, file = DOWNLOADS["piper"]
    config = hf_hub_download(repository, f"{file}.json")

    def speak():
        voice = PiperVoice.load(real_model("piper"), config)
        without_noise = SynthesisConfig(noise_scale=0, noise_w_scale=0)
        chunks = voice.synthesize("Rules place each node. The voice stays the same.", without_noise)
        return [chunk.audio_float_array for chunk in chunks]

    usual, ours = on_stock_and_on_gepass(speak)
    assert len(usual) == 2
    for heard, wanted in zip(ours, usual, strict=True):
        assert wanted.size > 20_000
        np.testing.assert_allclose(heard, wanted, atol=2e-3)


def test_magika_names_the_same_file_types(on_stock_and_on_gepass):
    from magika import Magika

    files = {"gepass/api.py": "python", "docs/runtime.md": "markdown", "pyproject.toml": "toml"}

    def identify():
        results = Magika().identify_paths([ROOT / name for name in files])
        return [str(r.output.label) for r in results], [r.score for r in results]

    (usual_labels, usual_scores), (labels, scores) = on_stock_and_on_gepass(identify)
    assert labels == usual_labels == list(files.values())
    np.testing.assert_allclose(scores, usual_scores, atol=1e-4)
