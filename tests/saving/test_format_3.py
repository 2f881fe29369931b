"""Every release must open these folders, which fastgda 0.4.0 wrote. Never write them again.

One holds a model of raw tables, adapted with 40 labels and a threshold. The other has bare scores.
"""

from pathlib import Path

import pytest
import torch

import fastgda

FOLDER = Path(__file__).with_name("format_3")


def test_the_run_with_labels():
    result = fastgda.load(FOLDER / "run")
    torch.testing.assert_close(fastgda.predict(result.model, result.graph), result.probabilities)
    assert len(result.labels.rows) == 40 and result.crossings().threshold == 0.7
    assert result.assessment.accuracy.value == pytest.approx(0.9126, abs=1e-3)
    kinds = [column.kind for column in result.model.reading.columns]
    assert kinds[-3:] == ["category", "date", "number"]


def test_the_run_of_scores():
    result = fastgda.load(FOLDER / "scores")
    found = result.correct(result.probabilities_before, result.graph)
    torch.testing.assert_close(found, result.probabilities)
    assert not torch.allclose(found, result.probabilities_before)
