"""Labels and assessments on the field test: python -m benchmarks.labels [PART ...] [--only TEXT].

Only nodes whose labels were not given are scored.
"""

import argparse
import copy
import logging

import pandas as pd
import torch
import torch.nn.functional as F
from scipy.stats import binomtest
from torch_geometric.data import Data
from torch_geometric.nn import CorrectAndSmooth

import fastgda
from benchmarks import field, field_tasks
from benchmarks.markdown import header, line

SIZES = (5, 50, 100, 200)
PEER_SIZES = (50, 200)


def fine_tuned(model, graph, labels):
    model = copy.deepcopy(model).train()
    adam = torch.optim.Adam(model.parameters(), lr=0.002, weight_decay=5e-4)
    for _ in range(30):
        F.cross_entropy(model(graph.x, graph.edge_index), labels, ignore_index=-1).backward()
        adam.step()
        adam.zero_grad()
    return model.eval()(graph.x, graph.edge_index).softmax(1).detach()


def corrected_and_smoothed(own, graph, labels):
    post, known = CorrectAndSmooth(50, 0.8, 50, 0.8), labels >= 0
    arguments = F.one_hot(labels[known], own.shape[1]).float(), known, graph.edge_index
    scores = post.smooth(post.correct(own, *arguments), *arguments).nan_to_num().clamp(min=1e-9)
    return scores / scores.sum(1, True)


def gains(name, kind, model, source, target, held_out):
    graph = Data(target.x, target.edge_index)
    own = (plain := fastgda.adapt(model, graph)).probabilities_before
    draws = {f"{count} random labels": field.some_labels(target.y, count) for count in SIZES}
    rows = plain.to_label(target.num_nodes)
    draws["50 labels from `to_label`"] = field.given_at(target.y, rows[target.y[rows] >= 0][:50])
    for row, (labels, rest) in draws.items():
        after = fastgda.adapt(model, graph, labels=labels).probabilities
        yield row, field.scores(own, rest), field.scores(after, rest)


def peers(name, kind, model, source, target, held_out):
    own = fastgda.predict(model, Data(target.x, target.edge_index))
    is_sparse = target.x.count_nonzero() < target.x.numel() / 20
    graph = Data(target.x.to_sparse_csr() if is_sparse else target.x, target.edge_index)
    for count in PEER_SIZES:
        labels, rest = field.some_labels(target.y, count)
        new = field.train(
            kind, Data(target.x, target.edge_index, y=labels), labels < 0, own.shape[1]
        )
        rivals = {
            "fine-tuning": fine_tuned(model, graph, labels),
            "`CorrectAndSmooth`": corrected_and_smoothed(own, graph, labels),
            "a new model": new(graph.x, graph.edge_index).softmax(1).detach(),
        }
        for rival, after in rivals.items():
            yield f"{count} labels, {rival}", field.scores(own, rest), field.scores(after, rest)


def truth(p, y, positive):
    p, y = p[y >= 0], y[y >= 0]
    flagged, real = p.argmax(1) == positive, y == positive
    found = {"accuracy": p.argmax(1) == y, "precision": real[flagged], "recall": flagged[real]}
    return {name: float(each.float().mean()) for name, each in (found | {"share": real}).items()}


def checked(assessment, p, y):
    """The accuracy's error and interval, and whether each interval holds the truth."""
    positive = int(assessment.positive_class)
    real, estimates = truth(p, y, positive), vars(assessment).copy()
    estimates["share"] = assessment.class_shares[assessment.positive_class]
    holds = {k: estimates[k].low <= real[k] <= estimates[k].high for k in real if estimates[k]}
    accuracy = assessment.accuracy
    return {
        "error": abs(accuracy.value - real["accuracy"]),
        "width": accuracy.high - accuracy.low,
    } | holds


def estimates(name, kind, model, source, target, held_out):
    graph = Data(target.x, target.edge_index)
    profile = fastgda.profile(model, source, mask=held_out)
    result = fastgda.adapt(model, graph, profile=profile)
    found = fastgda.assess(model, graph, profile=profile)
    own, y = result.probabilities_before, target.y
    yield "The source's score", {"error": abs(profile.accuracy - truth(own, y, 0)["accuracy"])}
    yield "`assess`, with a profile", checked(found, own, y)
    yield "`result.assessment`, with a profile", checked(result.assessment, result.probabilities, y)
    rows = result.to_label(target.num_nodes)
    draws = {
        "100 random labels": field.some_labels(y, 100),
        "100 from `to_label`": field.given_at(y, rows[y[rows] >= 0][: min(100, len(y) // 2)]),
    }
    for how, (labels, rest) in draws.items():
        rest = rest if "random" in how else y  # a weighted draw leaves no random rest
        yield f"`assess`, {how}", checked(fastgda.assess(model, graph, labels=labels), own, rest)
        informed = fastgda.adapt(model, graph, labels=labels)
        yield (
            f"`result.assessment`, {how}",
            checked(informed.assessment, informed.probabilities, rest),
        )
    labels, rest = draws["100 random labels"]
    right, real = (own.argmax(1) == labels)[labels >= 0], truth(own, rest, 0)["accuracy"]
    low, high = binomtest(int(right.sum()), len(right)).proportion_ci(0.9, "wilson")
    yield (
        "Wilson's interval, 100 random labels",
        {
            "error": abs(float(right.float().mean()) - real),
            "width": high - low,
            "accuracy": low <= real <= high,
        },
    )


def drifts(name, kind, model, source, target, held_out):
    """The column is a random one of those that are not 0 in at least a twentieth of the nodes."""
    if not name.endswith("/same"):
        return
    profile, draw = fastgda.profile(model, source, mask=held_out), torch.Generator().manual_seed(0)

    def assessed(x):
        return fastgda.assess(model, Data(x, target.edge_index), profile=profile)

    yield "No shift: an alarm", {"share": bool(assessed(target.x).alarms)}
    usable = (((target.x != 0).float().mean(0) > 0.05) & (target.x.std(0) > 0)).nonzero()[:, 0]
    changes = {
        "Rescaled by 3": lambda v: 3 * v,
        "Shifted by a deviation": lambda v: v + v.std(),
        "Zeroed": lambda v: 0 * v,
    }
    for how, change in changes.items():
        column, x = int(usable[torch.randint(len(usable), (), generator=draw)]), target.x.clone()
        x[:, column] = change(x[:, column])
        yield f"{how}: ranked first", {"share": assessed(x).drift.index[0] == f"x{column}"}


def collected(part, only):
    rows = {}
    for name in (name for name in field_tasks.TASKS if only in name):
        source, target, held_out = field_tasks.task(name)
        for kind in field.PLAIN:
            model = field.cached_model(name, kind, source, held_out)
            for row, *values in part(name, kind, model, source, target, held_out):
                rows.setdefault(row, {})[name, kind] = values
    return {
        row: [
            pd.DataFrame({k: v[i] for k, v in runs.items()}).T
            for i in range(len(next(iter(runs.values()))))
        ]
        for row, runs in rows.items()
    }


PARTS = {"gains": gains, "peers": peers, "estimates": estimates, "drift": drifts}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}")
    parser.add_argument("--only", default="", help="the tasks with this text in their name")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    for part in arguments.parts or PARTS:
        tables = collected(PARTS[part], arguments.only)
        if part in ("gains", "peers"):
            header("Run", *field.COLUMNS)
            for row, pair in tables.items():
                field.show(row, *pair)
            continue
        columns = ["error", "width", "accuracy", "precision", "recall", "share"]
        columns = columns if part == "estimates" else ["share"]
        header("In per cent", *columns)
        for row, (table,) in tables.items():
            means = 100 * table.reindex(columns=columns).astype(float).mean()
            line(row, *("" if pd.isna(value) else f"{value:.1f}" for value in means))
