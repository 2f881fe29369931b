"""Other kinds of model and graph, as a Markdown table: python -m benchmarks.families [NAME ...].

As in the field test, target labels only score the finished run.
"""

import argparse
import logging

import pandas as pd
from torch_geometric.data import Data

import fastgda
from benchmarks import family_models, field_tasks, runs
from benchmarks.family_tasks import FAMILIES
from benchmarks.markdown import header, line

CARRIED = 0.3  # the adjusted homophily above which edges count as carrying the class


def scores(result, labels):
    before, after = (pd.Series(each._asdict()) for each in fastgda.evaluate(result, labels))
    has_ranking = len(result.class_names) == 2 or result.report.is_multilabel
    return 100 * pd.Series(
        {
            "before": before.accuracy,
            "gain": after.accuracy - before.accuracy,
            "f1": after.macro_f1 - before.macro_f1,
            "ap": after.auprc - before.auprc if has_ranking else None,
        },
        dtype=float,
    )


def family(name, method):
    kinds, make, tasks = FAMILIES[name]
    for task in tasks:
        source, target = make(*task)
        trained_on = task[:1] if name == "Mutagenicity" else task
        for kind in kinds:
            model = family_models.trained(f"{name} {' '.join(map(str, trained_on))}", kind, source)
            options = {"source": source} if method == "gmmda" else {}
            options |= {"output": "multilabel"} if kind == "multilabel" else {}
            result = fastgda.adapt(model, target, method, progress=False, **options)
            yield f"{name} {task} {kind}", scores(result, family_models.labels(target))


def homophily(graph):
    """Adjusted, so that it is 0 if edges join classes at random."""
    source, target = graph.y[graph.edge_index[:, (graph.y[graph.edge_index] >= 0).all(0)]]
    chance = (source.bincount() / len(source)).square().sum()
    return float(((source == target).float().mean() - chance) / (1 - chance))


def boosted(tasks):
    for name, (source, target) in tasks:
        probabilities = family_models.boosted_scores(name, source, target)
        result = fastgda.adapt(probabilities, Data(edge_index=target.edge_index))
        yield name, pd.Series({**scores(result, target.y), "homophily": homophily(target)})


def show(name, runs, verbose):
    gains = runs.gain, runs.f1, runs.ap
    means = ("" if each.isna().all() else f"{each.mean():+.1f}" for each in gains)
    line(name, str(len(runs)), f"{runs.before.mean():.1f}", *means, f"{runs.gain.min():+.1f}")
    if verbose:
        print(runs.round(1).to_string())


def dense(graph):
    return Data(graph.x.to_dense(), graph.edge_index, y=graph.y)


BOOSTED = {
    "XGBoost": lambda: ((name, field_tasks.task(name)[:2]) for name in field_tasks.TASKS),
    # These graphs played no part in the rule for bare scores.
    "XGBoost, other graphs": lambda: (
        (task, map(dense, runs.graphs(task))) for task in runs.CITATION + runs.TWITCH + runs.AIRPORT
    ),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {[*FAMILIES, *BOOSTED]}")
    parser.add_argument("--method", default="auto")
    parser.add_argument("--verbose", action="store_true", help="print each run")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    header("Family", "Runs", "Accuracy before", "Gain", "Macro-F1", "AP", "Worst run")
    for name in arguments.names or [*FAMILIES, *BOOSTED]:
        if name in FAMILIES:
            show(name, pd.DataFrame(dict(family(name, arguments.method))).T, arguments.verbose)
            continue
        table = pd.DataFrame(dict(boosted(BOOSTED[name]()))).T
        carried = table.homophily > CARRIED
        show(f"{name}, where edges carry the class", table[carried], arguments.verbose)
        show(f"{name}, elsewhere", table[~carried], arguments.verbose)
