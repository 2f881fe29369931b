"""Print unguarded GMM-DA's tables as Markdown: python -m benchmarks.gmmda_accuracy TABLE.

Office-31 is read unpacked from $OFFICE31, or else from office31 in the data folder.
"""

import argparse
import os
from dataclasses import replace
from functools import cache
from itertools import permutations
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage
from sklearn import datasets as toy
from torch_geometric.data import Data

import fastgda
from benchmarks import runs
from benchmarks.markdown import header, line
from fastgda import GMMDA

OFFICE_FOLDER = Path(os.environ.get("OFFICE31", Path(runs.ROOT, "office31")))
OFFICE = ["→".join(pair) for pair in permutations("ADW", 2)]
RESNET, DINO = "microsoft/resnet-50", "facebook/dinov2-small"
BEFORE, AFTER, SECONDS, DISTANCE_BEFORE, DISTANCE_AFTER = range(5)

ABLATIONS = {
    "Everything": GMMDA(),
    "One Gaussian as the prior": GMMDA(prior="gaussian"),
    "No adversarial loss": GMMDA(domain_weight=0),
    "No reconstruction or KL": GMMDA(graph_weight=0),
    "No analyser": GMMDA(analyser=False),
    "No graph": GMMDA(neighbours=0, hops=0, spread=0),
    "No diffusion, anchor or balance *": GMMDA(spread=0, anchor=0, balance=0),
    "The paper's losses alone": GMMDA(label_weight=0),
}


@cache
def office(domain, backbone=RESNET):
    name = {"A": "amazon", "D": "dslr", "W": "webcam"}[domain]
    return fastgda.ImageBackbone(backbone).embed(OFFICE_FOLDER / name)


def vectors(x, y):
    return Data(x=torch.as_tensor(x).float(), y=torch.as_tensor(y))


def some(data, count, rng, classes=np.inf):
    rows = torch.tensor(rng.permutation(np.flatnonzero(data.y < classes))[:count])
    return vectors(data.x.index_select(0, rows), data.y[rows])


def blobs(rng, centres, count, shares=None):
    y = rng.choice(len(centres), count, p=shares)
    return vectors(centres[y] + rng.normal(size=(count, centres.shape[1])), y)


def drifted_blobs(rng, count=800):
    centres = 1.3 * rng.normal(size=(5, 8))
    return blobs(rng, centres, count), blobs(rng, centres + rng.normal(size=8), count)


def uneven_blobs(rng):
    centres = np.array([[0, 3], [2.6, -1.5], [-2.6, -1.5]])
    return blobs(rng, centres, 600), blobs(rng, centres, 600, [0.8, 0.15, 0.05])


def turned_moons(rng):
    (x, y), (x2, y2) = (toy.make_moons(600, noise=0.1, random_state=rng.integers(99)) for _ in "st")
    turn = np.array([[0.9, 0.435], [-0.435, 0.9]])
    return vectors(x, y), vectors((x2 - x2.mean(0)) @ turn + x2.mean(0), y2)


def moved_digits(rng, count=850):
    x, y = toy.load_digits(return_X_y=True)
    moved = ndimage.shift(x.reshape(-1, 8, 8), (0, 0.3, 0.6), order=1).reshape(-1, 64)
    return some(vectors(x[:900], y[:900]), count, rng), some(
        vectors(moved[900:], y[900:]), count, rng
    )


def histograms(rng):
    def draw(logits, count):
        y = rng.integers(len(logits), size=count)
        rates = np.exp(logits[y] + 0.5 * rng.normal(size=(count, 400)))
        x = rng.multinomial(rng.integers(40, 400, count), rates / rates.sum(1, keepdims=True))
        return vectors(x / x.sum(1, keepdims=True), y)

    logits = rng.normal(size=400) + 0.4 * rng.normal(size=(10, 400))
    shift = 0.6 * rng.normal(size=400) + 0.25 * rng.normal(size=(10, 400))
    return draw(logits, 800), draw(logits + shift, 500)


def words(rng, count=2000, domains="CD"):
    return some(runs.load(domains[0]), 2000, rng), some(runs.load(domains[1]), count, rng)


VECTORS = {
    "8 dimensions, drifted": drifted_blobs,
    "2 dimensions, class shares changed": uneven_blobs,
    "Two moons, turned 26°": turned_moons,
    "Digits, moved by under a pixel": moved_digits,
    "Generated histograms": histograms,
    "Word counts, Citationv1→DBLPv7 without edges": words,
    "150 samples: 8 dimensions": lambda rng: drifted_blobs(rng, 150),
    "150 samples: digits": lambda rng: moved_digits(rng, 150),
    "150 samples: ten Office classes, A→W": lambda rng: [
        some(office(d), 150, rng, 10) for d in "AW"
    ],
    "150 target samples: word counts": lambda rng: words(rng, 150),
    "150 target samples: word counts, ACMv9→Citationv1": lambda rng: words(rng, 150, "AC"),
}


@cache
def office_model(domain, backbone, seed):
    return fastgda.pretrain(office(domain, backbone), "mlp", seed=seed, progress=False)


def setup(kind, task, seed):
    """The source model, the source and the target."""
    if kind == "graphs":
        return runs.source_model(task, "gcn", seed), *runs.graphs(task)
    if kind == "vectors":
        source, target = VECTORS[task](np.random.default_rng(seed))
        return fastgda.pretrain(source, "mlp", seed=seed, progress=False), source, target
    return office_model(task[0], kind, seed), office(task[0], kind), office(task[2], kind)


@cache
def score(kind, task, method, seed):
    model, source, target = setup(kind, task, seed)
    method = replace(method, guard=False)
    result = fastgda.adapt(model, target, method, source=source, seed=seed, progress=False)
    answers = result.probabilities_before.argmax(1), result.predictions
    distances = [result.report.measures[f"proxy_a_distance_{when}"] for when in ("before", "after")]
    accuracies = [100 * float((answer == target.y).float().mean()) for answer in answers]
    return [*accuracies, result.report.seconds, *distances]


def scores(kind, tasks, seeds, method=ABLATIONS["Everything"]):
    """(tasks, seeds, figures)."""
    return np.array([[score(kind, task, method, seed) for seed in range(seeds)] for task in tasks])


def task_table(title, kind, tasks, seeds):
    header(title, *tasks, "Mean")
    figures = scores(kind, tasks, seeds)
    means = np.r_[figures.mean(1), figures.mean((0, 1))[None]]
    for label, column in ("Source only", BEFORE), ("GMM-DA", AFTER), ("Seconds", SECONDS):
        line(label, *(f"{value:.1f}" for value in means[:, column]))
    worst = (figures[..., AFTER] - figures[..., BEFORE]).min(1)
    line("Worst seed's gain", *(f"{value:+.1f}" for value in worst), "")
    line("Proxy A-distance", *(f"{a:.2f} → {b:.2f}" for a, b in means[:, DISTANCE_BEFORE:]))


def vector_table(seeds):
    header("Features", "Source only", "GMM-DA", "Worst seed's gain")
    for task in VECTORS:
        before, after = scores("vectors", [task], seeds)[0, :, :2].T
        line(task, f"{before.mean():.1f}", f"{after.mean():.1f}", f"{min(after - before):+.1f}")


def ablation_table(seeds):
    header("Setting", "Office-31", "A-distance", "Citation", "A-distance")
    groups = (RESNET, OFFICE), ("graphs", ["A→D", "C→D", "C→A"])
    rows = [("Source only", GMMDA(), BEFORE, DISTANCE_BEFORE)]
    rows += [(label, method, AFTER, DISTANCE_AFTER) for label, method in ABLATIONS.items()]
    for label, method, accuracy, distance in rows:
        means = [scores(kind, tasks, seeds, method).mean((0, 1)) for kind, tasks in groups]
        line(label, *(f"{mean[accuracy]:.1f} | {mean[distance]:.2f}" for mean in means))


TABLES = {
    "office": lambda seeds: task_table("ResNet-50", RESNET, OFFICE, seeds),
    "dino": lambda seeds: task_table("DINOv2-small", DINO, OFFICE, seeds),
    "citation": lambda seeds: task_table("Citation", "graphs", runs.CITATION, seeds),
    "twitch": lambda seeds: task_table("Twitch", "graphs", runs.TWITCH, seeds),
    "airport": lambda seeds: task_table("Airport", "graphs", runs.AIRPORT, seeds),
    "vectors": vector_table,
    "ablation": ablation_table,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=TABLES)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    TABLES[arguments.table](arguments.seeds)
