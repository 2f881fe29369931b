"""Running a model on a graph that does not fit, in passes over batches of nodes.

A pass takes every batch up to the model's next hop and stores what goes into it. The hop then runs
on the whole graph, and the next pass gets further. No neighbour is sampled or dropped, so outputs
and gradients are those of the whole graph.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from typing import Any

from torch import Tensor

from fastgda.graph.adjacency import Adjacency
from fastgda.graph.features import Features
from fastgda.graph.hops import BatchHop, Hop, Unfinished
from fastgda.scale import batches

Model = Callable[[slice, Tensor, Callable[[], Hop]], tuple[Tensor, ...]]


def in_passes(
    model: Model, parameters: Sequence[Tensor], x: Features, edges: Adjacency
) -> tuple[Tensor, ...]:
    """What `model(rows, x, next_hop)` gives for each batch, stored away."""
    finished: dict[Any, Tensor] = {}
    reached: dict[Any, Callable[..., Tensor]] = {}
    own = x.node_matrices

    def run(keys: list[Any], rows: slice, *parts: Tensor) -> tuple[Tensor, ...]:
        results, places = dict(zip(keys, parts[len(own) :], strict=True)), count()
        try:
            return model(
                rows, x.batch(rows, *parts[: len(own)]), lambda: BatchHop(next(places), results)
            )
        except Unfinished as stop:
            reached.setdefault(stop.key, stop.step)
            return stop.inputs

    while True:
        call = partial(run, list(finished))
        outputs = batches.by_rows(call, *own, *finished.values(), shared=parameters, numbered=True)
        waiting = [key for key in reached if key not in finished]
        if not waiting:
            finished.clear()  # `run` lives on for the backward pass
            return outputs
        (key,) = waiting  # every batch takes the same way through the model
        finished[key] = reached[key](edges, *outputs)
        del outputs
