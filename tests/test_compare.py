"""`compare`, and methods from outside the package."""

from dataclasses import dataclass

import pytest
import torch

import fastgda
from examples.own_method import AddNeighbours, Neighbours
from tests.jobs import pretrained
from tests.oracles.compare import assert_near


@pytest.fixture(scope="module")
def job():
    return pretrained("mlp")


def test_the_table_has_each_runs_scores(job):
    model, _, target = job
    methods = [fastgda.SHOT(rounds=2), fastgda.SHOT(), Neighbours()]
    table = fastgda.compare(model, target, target.y, methods, seeds=[4, 5])
    assert [*table.index] == ["unadapted", "shot rounds=2", "shot", "neighbours"]
    runs = [fastgda.adapt(model, target, Neighbours(), seed=seed) for seed in (4, 5)]
    scores = torch.tensor(
        [fastgda.evaluate(run, target.y).after.auc for run in runs], dtype=torch.float64
    )
    assert [*table.loc["neighbours", ["auc", "auc_std"]]] == pytest.approx(
        [scores.mean().item(), scores.std().item()]
    )
    assert table.accuracy["neighbours"] > table.accuracy["unadapted"] + 0.05


def test_a_method_of_ones_own_keeps_the_contracts(job, tmp_path):
    model, _, target = job
    result = fastgda.adapt(model, target, Neighbours())
    assert result.hops == 1 and result.report.settings == {"strength": 2.0}
    result.save(tmp_path / "run")
    with pytest.raises(ValueError, match="your own AddNeighbours: in Python, pass proposal="):
        fastgda.load(tmp_path / "run")
    loaded = fastgda.load(tmp_path / "run", proposal=AddNeighbours(2.0))
    assert_near(fastgda.predict(loaded.model, target), result.probabilities)
    with pytest.raises(ValueError, match="must run the model"):
        fastgda.adapt(result.probabilities, target, Neighbours())


def test_the_judge_refuses_a_harmful_method_that_trains(job):
    @dataclass(frozen=True)
    class Scrambling(fastgda.Method):
        name, is_judged = "scrambling", True

        def adapt(self, problem, run):
            def propose(problem, *_):
                for parameter in problem.network.head():
                    parameter.data = parameter.data.roll(1, 0)
                return fastgda.Outcome.retrained(problem)

            return fastgda.Judge(self.name).decide(problem, run, propose)

    result = fastgda.adapt(job[0], job[2], Scrambling())
    assert not result.report.decisions[0].chosen
    assert (result.predictions == result.probabilities_before.argmax(1)).float().mean() > 0.9


def test_a_proposal_must_go_through_the_judge(job):
    class Unjudged(Neighbours):
        def adapt(self, problem, run):
            return fastgda.Outcome.proposing(AddNeighbours(1), problem, problem.before.logits)

    with pytest.raises(ValueError, match="returned a proposal"):
        fastgda.adapt(job[0], job[2], Unjudged())
