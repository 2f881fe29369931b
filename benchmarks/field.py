"""The field test, as a Markdown table: python -m benchmarks.field [ROW ...] [--only TEXT].

Ordinary models are trained on each task's source and adapted to its target, whose labels only score
the finished run. The models are cached in build/models/field.
"""

import argparse
import logging

import pandas as pd
import torch
import torch.nn.functional as F
from sklearn.metrics import average_precision_score, f1_score
from torch import nn
from torch_geometric.data import Data
from torch_geometric.nn import GCN, SAGEConv

import fastgda
from benchmarks import field_tasks
from benchmarks.markdown import header, line
from benchmarks.runs import MODELS

PLAIN = ("sage", "gcn")
HARM = 2  # points of accuracy
COLUMNS = ["Accuracy", "Harmed", "Worst", "Worst, no shift", "Macro-F1", "AP", "Worst AP"]
COLUMNS += ["Calibration error"]
# The method, the models, and whether they get a profile.
ROWS = {
    "auto": ("auto", PLAIN, False),
    "profile": ("auto", PLAIN, True),
    "pretrain": ("auto", ("pretrain",), False),
    **{
        name: (name, PLAIN, False)
        for name in ("graphcta", "gmmda", "shot", "bnm", "soga", "gtrans")
    },
    "graphcta-unguarded": (fastgda.GraphCTA(guard=False), PLAIN, False),
    "gmmda-unguarded": (fastgda.GMMDA(guard=False), PLAIN, False),
}


class GraphSAGE(nn.Module):
    def __init__(self, features, classes, width=32):
        super().__init__()
        self.embed = nn.Linear(features, width)
        self.layers = nn.ModuleList([SAGEConv(width, width), SAGEConv(width, classes)])

    def forward(self, x, edge_index):
        x = self.embed(x)
        for layer in self.layers:
            x = layer(F.dropout(x.relu(), 0.5, self.training), edge_index)
        return x


def train(kind, source, held_out, classes=None):
    """A user's own model, after 100 epochs. Of two classes, the GCN's loss weighs both alike."""
    model, fitted = _untrained(kind, source, classes), (source.y >= 0) & ~held_out
    labels = source.y[fitted]
    is_balanced = kind == "gcn" and (classes or source.y.max() + 1) == 2
    balance = labels.bincount(minlength=2).clamp(min=1).reciprocal() if is_balanced else None
    x = source.x.to_sparse_csr() if source.x.count_nonzero() < source.x.numel() / 20 else source.x
    adam = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)
    for _ in range(100):
        F.cross_entropy(model(x, source.edge_index)[fitted], labels, weight=balance).backward()
        adam.step()
        adam.zero_grad()
    return model.eval()


def cached_model(name, kind, source, held_out):
    if kind == "pretrain":
        return fastgda.pretrain(source, seed=11, progress=False)
    folder = MODELS / "field" / f"{name.replace('/', ' ').replace('>', ' to ')} {kind}"
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        fastgda.save_model(train(kind, source, held_out), folder)
    return fastgda.load_model(folder, _untrained(kind, source))


def some_labels(y, count):
    """That many at random, or half of them."""
    known = (y >= 0).nonzero()[:, 0]
    known = known[torch.randperm(len(known), generator=torch.Generator().manual_seed(2))]
    return given_at(y, known[: min(count, len(known) // 2)])


def given_at(y, rows):
    """The labels of those rows alone, and those of all the others."""
    return torch.full_like(y, -1).index_put((rows,), y[rows]), y.index_fill(0, rows, -1)


def scores(probabilities, labels):
    """In points. Calibration error is over ten bins with as many nodes each."""
    p, y = probabilities[labels >= 0], labels[labels >= 0]
    right, rarer = (p.argmax(1) == y).double(), int(2 * y.sum() < len(y))
    excess = (p.amax(1) - right)[p.amax(1).argsort()]
    found = {
        "accuracy": float(right.mean()),
        "f1": f1_score(y, p.argmax(1), average="macro"),
        "ap": average_precision_score(y == rarer, p[:, rarer]) if p.shape[1] == 2 else None,
        "calibration": float(sum(each.sum().abs() for each in excess.chunk(10))) / len(y),
    }
    return 100 * pd.Series(found, dtype=float)


def run(row, tasks, make_model=cached_model):
    """The scores before and after, each with a line for every task and model."""
    (method, kinds, profiled), before, after = ROWS[row], {}, {}
    for name in tasks:
        source, target, held_out = field_tasks.task(name)
        for kind in kinds:
            model = make_model(name, kind, source, held_out)
            result = fastgda.adapt(
                model,
                Data(target.x, target.edge_index),
                method,
                profile=fastgda.profile(model, source, mask=held_out) if profiled else None,
                source=source if row.startswith("gmmda") else None,
                progress=False,
            )
            before[name, kind] = scores(result.probabilities_before, target.y)
            after[name, kind] = scores(result.probabilities, target.y)
    return pd.DataFrame(before).T, pd.DataFrame(after).T


def show(label, before, after):
    gain = after - before
    unshifted = gain.accuracy[[name.endswith("/same") for name, _ in gain.index]]
    signed = [gain.accuracy.min(), unshifted.min(), gain.f1.mean(), gain.ap.mean(), gain.ap.min()]
    line(
        label,
        f"{before.accuracy.mean():.1f} → {after.accuracy.mean():.1f}",
        f"{(gain.accuracy < -HARM).sum()} of {len(gain)}",
        *(f"{value:+.1f}" for value in signed),
        f"{before.calibration.mean():.1f} → {after.calibration.mean():.1f}",
    )


def _untrained(kind, source, classes=None):
    torch.manual_seed(0)
    features, classes = source.num_features, classes or int(source.y.max()) + 1
    if kind == "sage":
        return GraphSAGE(features, classes)
    return GCN(features, 32, num_layers=2, out_channels=classes, dropout=0.5)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"of {', '.join(ROWS)}; or all")
    parser.add_argument("--only", default="", help="the tasks with this text in their name")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    header("Run", *COLUMNS)
    for row in arguments.rows or ROWS:
        tables = run(row, [name for name in field_tasks.TASKS if arguments.only in name])
        show(row, *tables)
        left_out = [name.startswith(field_tasks.LEFT_OUT) for name, _ in tables[0].index]
        if any(left_out):
            show(f"{row}, graphs left out", *(table[left_out] for table in tables))
