"""Every release must open these folders, which fastgda 0.3.0 wrote. Never write them again.

They hold a "residual" backbone and its profile, adapted by "auto" with class shares, and by GMM-DA.
"""

from pathlib import Path

import pytest
import torch

import fastgda
from tests.examples import call

FOLDER = Path(__file__).with_name("format_2")


def test_the_run():
    result = fastgda.load(FOLDER / "run")
    torch.testing.assert_close(call(result.model, result.graph).softmax(1), result.probabilities)
    assert result.probabilities.mean(0).tolist() == pytest.approx([0.4, 0.3, 0.3], abs=1e-3)
    assert result.model.weight == result.report.decisions[0].scores["weight"] == 0.5
    assert result.model.profile.temperature == pytest.approx(0.985134, abs=1e-6)


def test_a_retrained_proposal():
    logits = call(fastgda.load_model(FOLDER / "retrained"), fastgda.load(FOLDER / "run").graph)
    assert logits[0, 1].item() == pytest.approx(-21.021, abs=1e-3)
