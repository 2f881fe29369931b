"""Which of a graph's fields each argument of a model's `forward` gets."""

import inspect
import re
import sys
from collections.abc import Collection, Mapping
from typing import Any, Literal

import torch
from torch import nn

Takes = Literal["tensors", "data"]

_Parameter = inspect.Parameter
_UNEVALUATED: dict[str, Any] = {}  # an annotation may name what was imported only for type checkers
if sys.version_info >= (3, 14):
    from annotationlib import Format

    _UNEVALUATED["annotation_format"] = Format.STRING
_EDGES = re.compile(r"edge_?ind(ex|ices)|edges|ei|adj(_t)?")
# What an argument gets if no field has its very name.
_SPELLINGS = {
    "edge_weight": re.compile(r".*edge_weights?|weights?|w|ew"),
    "edge_attr": re.compile(r"(edge|e)_?(attrs?|attributes|feats?|features?)|ea"),
    "edge_type": re.compile(r"(edge|e|rel|relation)_?types?|et"),
}
ONES = "ones"  # for a model that must have weights, on a graph without


class Signature:
    """`takes` lists what the first argument may be, the likelier first.

    Attributes:
        takes_keywords: Whether it has `**kwargs` of its own.
        is_open: Whether it has `*args`, and nothing shows what they are.
    """

    def __init__(self, model: nn.Module) -> None:
        parameters = _parameters(model)
        kinds = {each.kind for each in parameters}
        self._by_position = False
        self.is_open = _Parameter.VAR_POSITIONAL in kinds
        self.takes_keywords = _Parameter.VAR_KEYWORD in kinds
        self._parameters = [each for each in parameters if not _is_variadic(each)]
        if self.is_open and len(self._parameters) <= 2 and len(inner := [*model.children()]) == 1:
            wrapped = Signature(inner[0])
            if len(wrapped._parameters) >= len(self._parameters):
                self._by_position = wrapped._by_position or not self.takes_keywords
                self._parameters, self.is_open = wrapped._parameters, wrapped.is_open
                self.takes_keywords &= wrapped.takes_keywords
        for name in ["x", "edge_index"][len(self._parameters) :] if self.is_open else ():
            self._parameters.append(_Parameter(name, _Parameter.POSITIONAL_ONLY))
        required = [each.name for each in self._parameters if each.default is each.empty]
        self.takes: list[Takes] = ["tensors"]
        if len(required) == 1 or self.is_open:
            is_graph = required[:1] in (["data"], ["batch"], ["graph"], ["g"])
            self.takes = ["data", "tensors"] if is_graph else ["tensors", "data"]

    def sources(self, available: Collection[str]) -> dict[str, str]:
        """For each argument that gets one, the name of a field, or `ONES`."""
        names = [each.name for each in self._parameters]
        has_edges = any(_EDGES.fullmatch(name.removesuffix("_dict")) for name in names)
        sources: dict[str, str] = {}
        for place, parameter in enumerate(self._parameters):
            name = parameter.name.removesuffix("_dict")
            is_required = parameter.default is parameter.empty
            meant = next(
                (field for field, form in _SPELLINGS.items() if form.fullmatch(name)), None
            )
            if _EDGES.fullmatch(name) and name not in available:
                options = ["edge_index"]
            elif name in available:
                options = [name]
            elif place == 0 or name == "x":
                options = ["x"]
            elif place == 1 and not has_edges and (is_required or name.startswith(("edge", "adj"))):
                options = ["edge_index"] if name != "batch" else []
            elif place == 2 and is_required and meant != "edge_type" and name != "batch":
                others = [field for field in _SPELLINGS if field in available]
                options = (
                    [meant] if meant and meant in available else others if len(others) == 1 else []
                )
                options = options or ([] if others else [ONES])
            else:
                options = [meant or "", *["edge_weight"] * (place == 2 and name == "edge_attr")]
            if found := [each for each in options if each in (*available, ONES)]:
                sources[parameter.name] = found[0]
        return sources

    def unfilled(self, available: Collection[str], *, required: bool) -> list[str]:
        """The arguments that get nothing and have no default, or else the default None."""
        sources, default = self.sources(available), _Parameter.empty if required else None
        names = [p.name for p in self._parameters if p.name not in sources and p.default is default]
        return names + ["*args"] * (self.is_open and not required)

    def arguments(self, values: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """`values` by argument, as positional ones as far as none is left out, and keywords."""
        values, positional = dict(values), []
        for place, each in enumerate(self._parameters):
            is_passed_over = self._by_position and any(
                p.name in values for p in self._parameters[place:]
            )
            if each.kind == each.KEYWORD_ONLY or not (each.name in values or is_passed_over):
                break
            positional.append(values.pop(each.name, each.default))
        return positional + ([values.pop("*args")] if "*args" in values else []), values


def _is_variadic(parameter: inspect.Parameter) -> bool:
    return parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)


def _parameters(model: nn.Module) -> list[inspect.Parameter]:
    forward = model.forward
    if not isinstance(forward, torch.ScriptMethod):
        return list(inspect.signature(forward, **_UNEVALUATED).parameters.values())
    kind, empty = _Parameter.POSITIONAL_OR_KEYWORD, _Parameter.empty
    return [
        _Parameter(a.name, kind, default=a.default_value if a.has_default_value() else empty)
        for a in forward.schema.arguments[1:]
    ]
