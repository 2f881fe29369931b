"""Print the accuracy tables as Markdown: python -m benchmarks.accuracy TABLE [TABLE ...]."""

import argparse
from functools import partial

import torch

from benchmarks.markdown import header, line
from benchmarks.runs import AIRPORT, CITATION, TWITCH, score
from fastgda import GraphCTA

ACCURACY, MACRO_F1 = 0, 1
BEFORE, AFTER = 0, 1
UNGUARDED = GraphCTA(guard=False)
ABLATED = ["A→D", "C→D", "C→A"]

# Zhang et al., WWW 2024, Tables 3 and 6 to 8, in the order of the task lists.
PAPER = {
    "citation": [80.55, 75.62, 72.56, 77.62, 70.04, 79.56],
    "twitch": [59.85, 63.35, 63.85, 63.18, 62.45, 58.39],
    "source model": [65.07, 70.12, 61.88],
    "model steps only": [73.32, 75.31, 71.05],
    "graph steps only": [66.47, 73.92, 64.13],
    "gcn": [75.62, 77.62, 72.56],
    "sage": [73.50, 73.65, 68.17],
    "gat": [71.84, 72.04, 66.91],
    "gin": [72.92, 73.85, 71.26],
    "shot": [76.81, 73.32, 69.81, 74.16, 62.86, 74.94],
    "bnm": [78.91, 73.59, 69.96, 75.83, 65.83, 76.87],
    "soga": [77.05, 71.62, 67.06, 74.16, 66.00, 75.53],
    "gtrans": [69.05, 64.85, 67.27, 71.44, 63.47, 72.27],
}


class Table:
    """A column for each task, and their mean."""

    def __init__(self, title, tasks, seeds):
        self.tasks, self.seeds = tasks, seeds
        header(title, *tasks, "Mean")

    def given(self, label, values):
        line(label, *(f"{value:.1f}" for value in [*values, sum(values) / len(values)]))

    def run(self, label, method, kind="gcn", when=AFTER, metric=ACCURACY):
        self.given(
            label, [mean(task, method, kind, self.seeds)[when, metric] for task in self.tasks]
        )


def mean(task, method, kind, seeds):
    return torch.stack([score(task, method, kind, seed) for seed in range(seeds)]).mean(0)


def graphcta_citation(seeds):
    table = Table("Citation", CITATION, seeds)
    table.run("Source model", UNGUARDED, when=BEFORE)
    table.run("GraphCTA", UNGUARDED)
    table.run("Weak source model", UNGUARDED, "weak", BEFORE)
    table.run("GraphCTA from it", UNGUARDED, "weak")
    table.given("GraphCTA, paper", PAPER["citation"])


def graphcta_twitch(seeds):
    table = Table("Twitch", TWITCH, seeds)
    table.run("Source model", UNGUARDED, when=BEFORE)
    table.run("GraphCTA", UNGUARDED)
    table.given("GraphCTA, paper", PAPER["twitch"])


def ablation(seeds):
    table = Table("Ablation", ABLATED, seeds)
    for label, method, when in [
        ("source model", UNGUARDED, BEFORE),
        ("model steps only", GraphCTA(feature_steps=0, edge_steps=0, guard=False), AFTER),
        ("graph steps only", GraphCTA(model_steps=0, guard=False), AFTER),
    ]:
        table.run(label.capitalize(), method, when=when)
        table.given(f"{label.capitalize()}, paper", PAPER[label])
    table.run("Both", UNGUARDED)
    table.given("Both, paper", PAPER["gcn"])


def backbones(seeds):
    table = Table("Backbone", ABLATED, seeds)
    for kind in "gcn", "sage", "gat", "gin":
        table.run(f"{kind}, source model", UNGUARDED, kind, BEFORE)
        table.run(f"{kind}, GraphCTA", UNGUARDED, kind)
        table.given(f"{kind}, paper", PAPER[kind])


def exact(seeds):
    table = Table("Shortcuts", ABLATED, seeds)
    table.run("With them", UNGUARDED)
    table.run("`GraphCTA.exact()`", GraphCTA.exact(guard=False))


def judged(title, tasks, seeds):
    table = Table(title, tasks, seeds)
    table.run("`pretrain`", "auto", "auto", BEFORE)
    for method in ["auto", "graphcta", "gmmda"] if title == "Citation" else ["auto"]:
        table.run(f'`"{method}"`', method, "auto")
    if title == "Twitch":
        table.run("`pretrain`, macro-F1", "auto", "auto", BEFORE, MACRO_F1)
        table.run('`"auto"`, macro-F1', "auto", "auto", AFTER, MACRO_F1)


def baselines(seeds):
    table = Table("Baselines", CITATION, seeds)
    for method in "shot", "bnm", "soga", "gtrans":
        table.run(method, method)
        table.given(f"{method}, GraphCTA's paper", PAPER[method])


TABLES = {
    "graphcta": [graphcta_citation, graphcta_twitch, ablation, backbones],
    "exact": [exact],
    "citation": [partial(judged, "Citation", CITATION)],
    "twitch": [partial(judged, "Twitch", TWITCH)],
    "airport": [partial(judged, "Airport", AIRPORT)],
    "baselines": [baselines],
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", choices=TABLES)
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    for name in arguments.tables:
        for show in TABLES[name]:
            show(arguments.seeds)
