"""Any model behind one calling convention: a graph in, (n, C) logits out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch_geometric.data import Data, HeteroData

from fastgda.graph.checks import unread_graph
from fastgda.graph.features import LazyMatrix
from fastgda.graph.fields import Fields
from fastgda.graph.typed import TypedFields
from fastgda.models.foreign import Estimator
from fastgda.models.signature import ONES, Signature

OutputKind = Literal["logits", "probabilities", "multilabel"]
Call = Callable[[Any, Any], Any]
PLAIN_ORDER = ("x", "edge_index", "edge_weight")


class Inputs(NamedTuple):
    x: Tensor
    edge_index: Tensor
    edge_weight: Tensor | None
    fields: Fields


@dataclass(frozen=True)
class Convention:
    """How a model is called and what it gives. It is saved, so a new entry needs a default.

    Attributes:
        takes: "tensors", "data", "call" (the user's function) or "inputs" (fastgda's own
            modules). None is the likelier of the first two.
        order: The fields that it is given, in the order of its arguments.
        keywords: Those that go to its `**kwargs`.
        codes: The type that `x` must have, if not the model's own: an integer one, or float64.
        copies_weights: Whether a graph without `edge_attr` gets its weights under that name too.
        part: The key or place of the scores in a dictionary or tuple.
        output: As the user stated it.
    """

    gives_probabilities: bool = False
    takes: str | None = None
    order: Sequence[str] = PLAIN_ORDER
    keywords: Sequence[str] = ()
    codes: str | None = None
    copies_weights: bool = True
    part: Sequence[int | str] = ()
    is_multilabel: bool = False
    output: OutputKind | None = None
    node_type: str | None = None


class Wrapper(nn.Module):
    """A module of fastgda's around a user's model. It takes a graph in any of three forms:

    `(x, edge_index, ...)` with the other tensors that the model reads, in its order or by name;
    `(x_dict, edge_index_dict, ...)` likewise; or one `Data`, `HeteroData` or list of graphs.
    """

    base: Any  # the wrapper inside this one

    @property
    def predictor(self) -> "Predictor":
        return self.base.predictor

    def logits(self, inputs: Inputs) -> Tensor:
        raise NotImplementedError

    def forward(
        self, x: Any, edge_index: Any = None, edge_weight: Any = None, *more: Any, **named: Any
    ) -> Tensor:
        return self.logits(self.predictor.inputs(x, edge_index, [edge_weight, *more], named))


class Predictor(Wrapper):
    """Wraps `model`, which stays an instance of its own class.

    Log-probabilities are logits already, one binary logit z becomes [0, z], and probabilities are
    logged. Several independent labels keep one logit each.
    """

    call: Call | None

    def __init__(self, model: nn.Module, call: Call | None = None, **convention: Any) -> None:
        super().__init__()
        self.model = model
        self.convention = Convention(**convention)
        self.signature = Signature(model)
        vars(self)["call"] = call  # even if it is a module, it is no part of this one

    @property
    def predictor(self) -> "Predictor":
        return self

    @property
    def config(self) -> dict[str, Any]:
        return asdict(self.convention)

    @property
    def takes(self) -> str:
        return self.convention.takes or self.signature.takes[0]

    def weights_it_gets(self, fields: Fields) -> str | None:
        """On a graph with weights and these fields: None, "edge_weight", or `ONES` even without."""
        if self.takes != "tensors" or "edge_weight" in self.convention.keywords:
            return "edge_weight"
        names = ["x", "edge_index", *fields.tensor_names()]
        if ONES in self.signature.sources(names).values():
            return ONES
        is_read = "edge_weight" in self.signature.sources([*names, "edge_weight"]).values()
        return "edge_weight" if is_read else None

    def inputs(self, x: Any, edge_index: Any, rest: list[Any], named: dict[str, Any]) -> Inputs:
        """From the arguments of `forward`. Features are dense and of the model's own type."""
        if isinstance(x, Data | HeteroData | list):
            graph = unread_graph(x, self.convention.node_type, any_features=True)
            return self.typed(Inputs(graph.x, graph.edge_index, graph.edge_weight, graph.fields))
        if isinstance(named.get("fields"), Fields):
            return self.typed(Inputs(x, edge_index, rest[0], named["fields"]))
        named = {name.removesuffix("_dict"): value for name, value in named.items()}
        order = dict.fromkeys([*self.convention.order, "edge_weight"])
        places = [name for name in order if name not in ("x", "edge_index", *named)]
        named |= dict(zip(places, (each for each in rest if each is not None), strict=False))
        if isinstance(x, Mapping):
            scored = self.convention.node_type or ""
            fields = TypedFields.of_dicts({"x": x, "edge_index": edge_index, **named}, scored)
            own = x.get(scored, torch.empty(fields.sizes[scored], 0))
            return self.typed(Inputs(own, None, None, fields))  # type: ignore[arg-type]
        weight = named.pop("edge_weight", None)
        of_edges = {name: value for name, value in named.items() if name.startswith("edge")}
        others = {name: value for name, value in named.items() if name not in of_edges}
        return self.typed(Inputs(x, edge_index, weight, Fields(others, of_edges)))

    def typed(self, inputs: Inputs) -> Inputs:
        x, edge_index, weight, fields = inputs
        codes = self.convention.codes
        if self.takes != "inputs" and not isinstance(self.model, Estimator):  # they see to x
            if str(x.dtype) != f"torch.{codes}":
                return Inputs(*standard_inputs(self, x, edge_index, weight), fields)
            x = x.to_dense()
        no_x = torch.empty(0, device=x.device)
        _, edge_index, weight = standard_inputs(self, no_x, edge_index, weight)
        return Inputs(x, edge_index, weight, fields)

    def logits(self, inputs: Inputs) -> Tensor:
        out = self.raw_output(inputs)
        for key in self.convention.part:
            out = out[key]
        return as_logits(out, self.convention)

    def raw_output(self, inputs: Inputs, **extra: Any) -> Any:
        """What the model returns. `extra` are further arguments, by name."""
        x, edge_index, weight, fields = inputs
        if codes := self.convention.codes:
            x = x.round() if x.is_floating_point() and "int" in codes else x
            x = x.to(getattr(torch, codes))
        if self.takes == "inputs":
            return self.model(x, edge_index, weight, fields=fields)
        if self.takes != "tensors":
            data = fields.data(x, edge_index, weight)
            if weight is not None and "edge_attr" not in data and self.convention.copies_weights:
                data.edge_attr = weight
            return self.model(data) if self.takes == "data" else self._called(data)
        named = fields.named(x, edge_index) | ({} if weight is None else {"edge_weight": weight})
        named = {"num_nodes": x.shape[0], "training": False} | named
        sources = self.signature.sources(named)
        if ONES in sources.values():
            named[ONES] = torch.ones_like(edge_index[0], dtype=x.dtype)
        values = {name: named[name] for name in self.convention.keywords if name in named}
        values |= {argument: named[name] for argument, name in sources.items()}
        arguments, keywords = self.signature.arguments(values | extra)
        return self.model(*arguments, **keywords)

    def _called(self, data: Any) -> Any:
        if self.call is None:
            raise ValueError("this model was adapted with call=; give load the same function")
        return self.call(self.model, data)


def as_logits(out: Tensor, convention: Convention) -> Tensor:
    out = out[:, None] if out.dim() == 1 else out
    is_binary = out.shape[1] == 1 and not convention.is_multilabel
    if not convention.gives_probabilities:
        return torch.cat([torch.zeros_like(out), out], 1) if is_binary else out
    least = torch.finfo(out.dtype).tiny
    if convention.is_multilabel:
        return out.clamp(min=least).log() - (1 - out).clamp(min=least).log()
    return (torch.cat([1 - out, out], 1) if is_binary else out).clamp(min=least).log()


def standard_inputs(
    model: nn.Module, x: Tensor, edge_index: Tensor | None, weight: Tensor | None
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Dense features and weights of the model's own type, and an edge_index even for no edges."""
    if not isinstance(x, LazyMatrix):
        own = x.dtype if x.is_floating_point() else torch.float32
        dtype = next((p.dtype for p in model.parameters() if p.is_floating_point()), own)
        x = x if x.layout == torch.strided else x.to_dense()
        x, weight = x.to(dtype), None if weight is None else weight.to(dtype)
    if edge_index is None:
        edge_index = torch.empty(2, 0, dtype=torch.int64, device=x.device)
    return x, edge_index.long(), weight
