"""From what a user passes as a model and a graph to a module, a `Graph` and a scorer."""

import copy
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn
from torch_geometric.data import Batch, Data, HeteroData

from fastgda.graph.checks import AnyGraph, as_data, check_values, scored_store, unread_graph
from fastgda.graph.graph import Graph
from fastgda.io.names import listed
from fastgda.io.reading import Reading
from fastgda.io.schema import Schema
from fastgda.models.adapted import base_of
from fastgda.models.convention import Stated, Unscored, run_on
from fastgda.models.copying import private_copy, working_type
from fastgda.models.foreign import Estimator, Scores
from fastgda.models.network import Network
from fastgda.models.outputs import candidates
from fastgda.models.reuse import reused
from fastgda.models.scorer import Scorer
from fastgda.models.whole import WholeScorer

_ROUNDED = 0.005  # what each probability may be off by, as it is with two decimals


class Opened(NamedTuple):
    """Nothing in it has been read yet, beyond shapes and types."""

    model: nn.Module
    graph: Graph
    stated: Stated
    schema: Schema  # the model's
    store: Any  # what holds the scored nodes' ids and names

    @property
    def dtype(self) -> torch.dtype:
        return working_type(self.model)

    def check(self) -> None:
        is_estimator = isinstance(base_of(self.model), Estimator)  # which may take gaps
        check_values(self.graph, self.dtype, features=not is_estimator)

    def scorer(
        self,
        device: torch.device,
        *,
        trains: bool = False,
        embedding: str | None = None,
        fast: bool = True,
    ) -> Scorer | WholeScorer:
        """A model that scores a tiny graph node by node is taken apart. Any other is only run."""
        model, graph = self.model, self.graph
        base = base_of(model)
        is_foreign = isinstance(base, Scores | Estimator)
        obstacle = "there is no model to train" if is_foreign else "the graph has no matrix x"
        if graph.x.shape[1] and not is_foreign:
            try:
                return (Network if trains else Scorer)(
                    model, graph, embedding, device, self.stated, fast
                )
            except Unscored:
                obstacle = "the model runs on no part of the graph"
        try:
            return WholeScorer(model, graph, device, self.stated, obstacle)
        except Unscored as error:
            if graph.x.shape[1] or graph.fields.node_type:
                raise
            x = graph.fields.of_nodes.get("x")
            found = "no node features x" if x is None else f"an x of shape {tuple(x.shape)}"
            raise ValueError(f"the graph has {found}, and {error}") from error

    def reused_scorer(self, device: torch.device, fast: bool) -> AbstractContextManager[Any]:
        """For a job that only scores. Examining a model takes longer than scoring a small graph."""
        graph, make = self.graph, partial(self.scorer, device, fast=fast)
        self.check()
        fields = [(e.name, getattr(e.value, "shape", ())[1:]) for e in graph.fields.entries()]
        is_plain = all(isinstance(each.value, Tensor) for each in graph.fields.entries())
        if self.stated.call or not is_plain or graph.x.dtype != self.dtype:
            return nullcontext(make())
        shape = graph.x.shape[1], graph.edge_weight is None, type(graph.fields.blank), *fields
        return reused(self.model, (*shape, self.stated, device, fast), make)


def opened(
    model: Any, graph: AnyGraph, stated: Stated, names: object = None, *, is_source: bool = False
) -> Opened:
    """The graph `names` gives any that the model lacks."""
    data, stated = as_data(graph), stated.completed_by(model)
    if not isinstance(model, nn.Module) and hasattr(model, "predict_proba"):
        model = Estimator(model)
        if stated.output == "multilabel" and model.class_names == ["0", "1"]:  # of each label
            model.class_names = None
    elif not isinstance(model, nn.Module):
        model, data, stated = _as_scores(model, data, stated)
    if isinstance(data, HeteroData) and stated.node_type is None:
        stated = stated._replace(node_type=_scored_type(model, data, stated))
    store = scored_store(data, stated.node_type)
    schema = Schema.of(model).completed_by(Schema.of(names))
    matched = (schema.checked_source if is_source else schema.matched)(data, stated.node_type)
    target = unread_graph(matched, stated.node_type, any_features=True)
    return Opened(model, target, stated, schema, store)


def with_scores(scores: Tensor, data: Data | HeteroData, node_type: str | None) -> Any:
    """The graph with them in place of its features."""
    store = scored_store(data := copy.copy(data), node_type)
    if isinstance(data, Batch) and len(scores) == data.num_graphs != data.num_nodes:
        return Data(x=scores)  # of whole graphs
    has_count = "x" in store or "num_nodes" in store
    if has_count and store.num_nodes != len(scores):
        raise ValueError(f"there are {len(scores):,} rows of scores for {store.num_nodes:,} nodes")
    store.x, store.feature_names = scores, None
    if reading := Reading.of(store):  # how its features were encoded no longer matters
        store.reading = replace(reading, columns=(), edge_features=())
    return data


def checked_scores(given: Any, output: str | None) -> Tensor:
    """An (n, k) matrix, without the rounding of a file."""
    try:
        scores = given if isinstance(given, Tensor) else torch.tensor(np.array(given, order="C"))
    except (TypeError, ValueError):
        scores = torch.empty(())
    if scores.dim() not in (1, 2) or not scores.is_floating_point():
        raise TypeError(
            "the model must be a torch.nn.Module, an object with predict_proba, or probabilities "
            f"of shape (n, C) or (n,), not {type(given).__name__}"
        )
    scores = scores.detach().float().reshape(len(scores), -1)
    if not scores.isfinite().all():
        raise ValueError(
            f"the scores of node {int((~scores.isfinite()).nonzero()[0, 0])} are not finite"
        )
    if output != "logits" and not ((scores >= 0) & (scores <= 1)).all():
        raise ValueError("the scores do not lie between 0 and 1; set output to logits if they are")
    sums = scores.sum(1, True)
    is_whole = scores.shape[1] > 1 and (sums - 1).abs().max() <= _ROUNDED * scores.shape[1]
    return scores / sums if is_whole and output in (None, "probabilities") else scores


def in_node_order(given: Any, data: Data | HeteroData) -> Any:
    """A data frame or series that has an index of its own must have the nodes' ids or numbers."""
    index: Any = getattr(given, "index", None)
    if not hasattr(index, "get_indexer") or np.array_equal(index, np.arange(len(given))):
        return given
    stores = data.node_stores if isinstance(data, HeteroData) else [data]
    for ids in (store.node_ids for store in stores if "node_ids" in store):
        names = pa.array(ids).cast(pa.string()).to_pylist()
        if index.is_unique and (rows := index.astype(str).get_indexer(names)).min() >= 0:
            return given.iloc[rows]
    if any("node_ids" in store for store in stores) or sorted(index) == [*range(len(index))]:
        raise ValueError(
            "the index of the scores is not the graph's node_ids; if their rows are in the order "
            "of the nodes, pass .to_numpy() or reset the index"
        )
    return given


def _as_scores(given: Any, data: Data | HeteroData, stated: Stated) -> tuple[Scores, Any, Stated]:
    scores, module = checked_scores(in_node_order(given, data), stated.output), Scores()
    if hasattr(given, "columns") and scores.shape[1] > 1:
        Schema(class_names=[str(name).removeprefix("p_") for name in given.columns]).attach(module)
    if isinstance(data, HeteroData) and stated.node_type is None:
        fitting = [kind for kind in data.node_types if data[kind].num_nodes == len(scores)]
        stated = stated._replace(node_type=_only(data, fitting))
    return module, with_scores(scores, data, stated.node_type), stated


@torch.no_grad()
def _scored_type(model: nn.Module, data: HeteroData, stated: Stated) -> str:
    """The one for whose nodes the model gives scores."""
    if len(data.node_types) == 1 or isinstance(model, Estimator):
        return _only(data, data.node_types)
    graph = unread_graph(data, data.node_types[0], any_features=True)
    device = next((p.device for p in model.parameters()), graph.x.device)
    graph = replace(graph, edge_index=graph.edge_index[:, :0]).to(device, working_type(model))
    found = dict(candidates(run_on(private_copy(model, device, graph.x.dtype), graph, stated)))
    named = [kind for kind in data.node_types if any(kind in part for part in found)]
    rows = {len(each) for each in found.values()}
    return _only(data, named or [kind for kind in data.node_types if data[kind].num_nodes in rows])


def _only(data: HeteroData, kinds: list[str]) -> str:
    if len(kinds) != 1:
        raise ValueError(
            f"set node_type to the type that is scored: {listed(kinds or data.node_types)}"
        )
    return kinds[0]
