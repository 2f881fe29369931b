"""A private copy of a model that scores graphs: fast where it can be, and always right."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from fastgda.graph.adjacency import Adjacency
from fastgda.graph.features import Features, built
from fastgda.graph.fields import Fields
from fastgda.graph.graph import Graph
from fastgda.graph.hops import Hop
from fastgda.graph.matrix import is_mostly_zeros
from fastgda.graph.typed import TypedFields
from fastgda.models.convention import Stated, Unscored, examined, fresh_inputs, odd_type, with_order
from fastgda.models.copying import copied, private_copy, working_type
from fastgda.models.layers import Binding, Edges, accelerate, layer_paths
from fastgda.models.passes import in_passes
from fastgda.models.paths import FAST
from fastgda.models.predictor import Convention, Predictor
from fastgda.models.probe import (
    agree,
    fields_read,
    find_embedding,
    first_input,
    of_type,
    refuse_rounding,
    tiny_graph,
)
from fastgda.models.signature import ONES
from fastgda.scale import batches, nodes, ranks
from fastgda.torch_internals import writes_to

_OUTLIER = 1000

_log = logging.getLogger("fastgda")


class Output(NamedTuple):
    embedding: Tensor  # (n, h), wide
    logits: Tensor  # (n, C)


class Noting:
    """What every kind of scorer has.

    Attributes:
        layers: For each message-passing layer, "fast" or why it runs its own code.
    """

    _predictor: Predictor

    def __init__(self) -> None:
        self.notes: list[str] = []
        self.layers: dict[str, str] = {}

    @property
    def convention(self) -> Convention:
        return self._predictor.convention

    def export(self) -> Predictor:
        """An ordinary module with the present parameters."""
        predictor = copied(self._predictor)
        for parameter in predictor.parameters():
            parameter.data = parameter.data.contiguous()
        return predictor.eval()

    def note(self, text: str) -> None:
        """Tell the user, in the log and the report, of something that cannot apply."""
        if text not in self.notes:
            self.notes.append(text)
            _log.warning(text)


class Scorer(Noting):
    """Call it on a graph, or `run` it on perturbed features and edges.

    Nothing about the model is assumed: the fast layers are used only if they give the model's own
    answer on a tiny graph.

    Attributes:
        uses_edges: Whether the model's output depends on the edges at all.
    """

    repeats = False  # whether even passes without a gradient come again and again

    @batches.undivided()
    def __init__(
        self,
        model: nn.Module,
        graph: Graph,
        embedding: str | None = None,
        device: torch.device | None = None,
        stated: Stated = Stated(),  # noqa: B008
        fast: bool = True,
    ) -> None:
        """Only a few rows of `graph` are read. By default the copy goes to its device.

        Raises:
            Unscored: If the model gives no score for each node of a tiny graph.
        """
        super().__init__()
        self._binding = Binding()
        self._embedding: Tensor | None = None
        self._examine(model, graph, device or graph.x.device, stated)
        tiny = self.tiny
        self._tap = find_embedding(self._predictor, tiny, embedding)
        self._weights = self._predictor.weights_it_gets(tiny.fields)
        if graph.edge_weight is not None and self._weights is None:
            self.note("The model takes no edge_weight, so it does not see the graph's weights.")
        with torch.no_grad():
            self._choose_path(tiny, fast)
        if is_mostly_zeros(graph.x):  # the sparse product reads Wᵀ by rows
            for weight in self.parameters():
                if weight.dim() == 2 and weight.shape[1] == graph.x.shape[1]:
                    weight.data = weight.data.T.contiguous().T

    def reading(self, graph: Graph) -> Graph:
        """`graph` with only the fields that the model reads."""
        return replace(graph, fields=graph.fields.only(self.tiny.fields.tensor_names()))

    def __call__(self, graph: Graph) -> Output:
        return self.run(graph.features, graph.adjacency)

    def run(self, x: Features | Tensor, edges: Adjacency) -> Output:
        """On a divided graph, `x` is a `Features` and the model `is_divisible`."""
        if batches.current() is not None:
            assert isinstance(x, Features)
            embedding, logits = in_passes(
                lambda _, part, hop: self._call_divided(part, edges, hop),
                self.parameters(),
                x,
                edges,
            )
            return Output(embedding, batches.resident(logits))
        x = x.whole if isinstance(x, Features) else x
        if ranks.world_size() > 1:
            return self._call_divided(x, edges, lambda: Hop(edges))
        hop = Hop(edges, self.repeats or torch.is_grad_enabled())
        bound = Edges(edges.edge_index, lambda: hop, lambda given: given, edges)
        return self._call(x, edges.edge_index, edges.edge_weight, edges.fields, bound)

    @torch.no_grad()
    def score(self, graph: Graph, chosen: Tensor) -> Output:
        """All logits, and the embeddings of only the `chosen` nodes."""
        if batches.current() is None:
            embedding, logits = self(graph)
            return Output(nodes.take(embedding, chosen), logits)
        edges, found = graph.adjacency, dict[str, Tensor]()
        chosen = chosen.to(graph.device) - ranks.shard(graph.total_nodes).start

        def model(rows: slice, part: Tensor, hop: Callable[[], Hop]) -> tuple[Tensor]:
            embedding, logits = self._call_divided(part, edges, hop)
            if not found:
                found["rows"] = embedding.new_zeros(len(chosen), embedding.shape[1])
            inside = (chosen >= rows.start) & (chosen < rows.stop)
            found["rows"][inside] = embedding[chosen[inside] - rows.start]
            return (logits,)

        (logits,) = in_passes(model, (), graph.features, edges)
        return Output(ranks.all_sum(found["rows"]), batches.resident(logits))

    @torch.no_grad()
    @batches.undivided()
    def logits_alone(self, x: Tensor, is_weighted: bool) -> Tensor | None:
        """What the model makes of each row with no edge, or else with only a loop, if it can."""
        for loops in 0, len(x):
            edge_index = torch.arange(loops, device=x.device).repeat(2, 1)
            weight = torch.ones_like(edge_index[0], dtype=x.dtype) if is_weighted else None
            with suppress(RuntimeError, IndexError, ValueError):
                rows = torch.zeros(len(x), dtype=torch.int64)
                fields = self.tiny.fields.made_up(rows, edge_index)
                logits = self(Graph(x, edge_index, weight, fields=fields)).logits
                if logits.isfinite().all():
                    return logits
        return None

    @property
    def is_all_standard(self) -> bool:
        """Whether every message-passing layer runs on the kernels."""
        return self._is_fast and all(path == FAST for path in self.layers.values())

    @cached_property
    def is_divisible(self) -> bool:
        """Whether it reads other nodes only in layers that can run on batches and on shards."""
        if self.tiny.fields:
            return False
        outlying = self.tiny.x.clone()
        if self.convention.codes is None:
            outlying[0] = _OUTLIER * (1 + outlying[0].abs())  # a statistic may show only with one
        with batches.undivided(), torch.no_grad():
            graphs = [(self.tiny, self(self.tiny).logits)]
            with suppress(Exception):  # a model may well refuse such features
                if (logits := self(odd := replace(self.tiny, x=outlying)).logits).isfinite().all():
                    graphs.append((odd, logits))
            with batches.batched(batches.Batching(7, 16, self.tiny.device, on_disk=False)):
                return all(self._matches(z, each.features, each.adjacency) for each, z in graphs)

    def parameters(self) -> list[nn.Parameter]:
        """Those to train: the ones that the user has not frozen."""
        return [p for p in self.module.parameters() if p.requires_grad]

    def _examine(
        self, model: nn.Module, graph: Graph, device: torch.device, stated: Stated
    ) -> None:
        codes = odd_type(graph, dtype := working_type(model))
        model, tiny = private_copy(model, device, dtype), tiny_graph(graph, device, dtype)
        try:
            found = examined(model, tiny, stated, {tiny.num_nodes}, codes)
        except Unscored:
            if not isinstance(graph.fields, TypedFields):
                raise
            graph = replace(graph, fields=replace(graph.fields, keeps_others=True))
            tiny = tiny_graph(graph, device, dtype)
            found = examined(model, tiny, stated, {tiny.num_nodes}, codes)
        if codes is not None:
            refuse_rounding(found.predictor, graph, tiny)
        with torch.no_grad():
            names = fields_read(found.predictor, tiny, found.touched)
        self.tiny = replace(tiny, fields=tiny.fields.only(names))
        self._predictor = with_order(found.predictor, self.tiny)

    def _call(
        self,
        x: Tensor,
        edge_index: Tensor,
        weight: Tensor | None,
        fields: Fields,
        edges: Edges | None,
    ) -> Output:
        fields = fields.mapped(Tensor.clone) if self._writes_fields else fields
        inputs = x if self._is_fast else built(x), edge_index, weight
        pairs = zip(inputs, self._writes, strict=True)  # the graph's tensors may be the user's
        self._binding.edges = edges
        try:
            given = (t.clone() if t is not None and is_written else t for t, is_written in pairs)
            logits = self.module(*given, fields=fields)
            embedding = logits if self._embedding is None else self._embedding
            return Output(built(embedding), built(logits))
        finally:
            self._embedding = self._binding.edges = None

    def _call_divided(self, x: Tensor, edges: Adjacency, next_hop: Callable[[], Hop]) -> Output:
        """The model gets empty stand-ins for the edges, which only its layers can look behind."""
        edge_index = edges.edge_index[:, :0].long()
        weighted = edges.edge_weight is not None or self._weights == ONES
        stand_in = edge_index.new_empty(0, dtype=edges.dtype) if weighted else None

        def weight_for(given: Tensor | None) -> Tensor | None:
            if given is not None and given is not stand_in:
                raise ValueError("the model makes edge weights of its own")
            return None if given is None else edges.edge_weight

        bound = Edges(edge_index, next_hop, weight_for, None)
        return self._call(x, edge_index, stand_in, edges.fields, bound)

    def _choose_path(self, tiny: Graph, fast: bool) -> None:
        inputs = fresh_inputs(self._predictor, tiny)
        expected = self._predictor.logits(inputs)
        self._writes = [tensor is not None and writes_to(tensor) > 0 for tensor in inputs[:3]]
        values = (each.value for each in inputs.fields.entries())
        self._writes_fields = any(isinstance(each, Tensor) and writes_to(each) for each in values)
        if expected.isfinite().all() and not agree(self._own(tiny), expected):
            self.note(
                "The model answers at random even in evaluation mode, so its scores cannot be "
                "repeated. Is there a dropout without training=self.training?"
            )
        rewired = torch.stack([tiny.edge_index[0].roll(1), tiny.edge_index[1]])
        self.uses_edges = not agree(self._own(replace(tiny, edge_index=rewired)), expected)
        if fast:
            self._build_module(None)
        if not fast or not self._matches(expected, tiny.features, tiny.adjacency):
            self._build_module("the fast path gave other scores" if fast else "it is turned off")
        self.layers = layer_paths(self.module.model, self._binding, self._obstacle)

    def _own(self, tiny: Graph) -> Tensor:
        return self._predictor.logits(fresh_inputs(self._predictor, tiny))

    def _build_module(self, obstacle: str | None) -> None:
        """A second copy that shares the first's tensors, so the first stays free of patches."""
        shared = *self._predictor.parameters(), *self._predictor.buffers()
        scripted = isinstance(self._predictor.model, torch.jit.ScriptModule)
        self.module: Predictor = self._predictor if scripted else copied(self._predictor, shared)
        self._obstacle, self._is_fast = obstacle, obstacle is None
        if self._is_fast:
            accelerate(self.module, self._binding)
        if self._tap is not None:
            layer = self.module.model.get_submodule(self._tap.layer)
            layer.register_forward_hook(self._keep_embedding, with_kwargs=True)

    def _keep_embedding(self, _: nn.Module, args: Any, kwargs: Any, output: Any) -> None:
        found = first_input(args, kwargs) if self._tap and self._tap.is_input else output
        self._embedding = of_type(found, self.convention.node_type)

    def _matches(self, expected: Tensor, x: Features, edges: Adjacency) -> bool:
        try:
            return agree(self.run(x, edges).logits, expected)
        except Exception as error:  # the model's own code ran this graph, so the fault is ours
            _log.debug("The fast path does not suit this model: %r", error)
            return False
