"""Where a model's layer reads other nodes. All else in a model treats each node alone."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from fastgda.graph.adjacency import Adjacency

Weighting = Callable[[Adjacency], Tensor]


class Hop:
    """One such place. Inputs come as functions, so that a hop that has its result can skip them."""

    def __init__(self, edges: Adjacency, is_repeated: bool = False) -> None:
        self._edges, self._is_repeated = edges, is_repeated  # in many steps of training

    def run(self, step: Callable[..., Tensor], inputs: Callable[[], tuple[Tensor, ...]]) -> Tensor:
        """`step(edges, *inputs())`. The step gets whole node matrices, perhaps stored away."""
        return step(self._edges, *inputs())

    def mix(self, weighting: Weighting, x: Callable[[], Tensor], bias: Tensor | None) -> Tensor:
        """A·x() + bias."""
        return self._edges.aggregate(weighting(self._edges), x(), bias)

    def kept_mix(
        self, weighting: Weighting, kept: dict[Any, Any], make: Callable[[], Tensor]
    ) -> Tensor | None:
        """A·X for an X that never changes, made once and `kept`, if A never changes either."""
        if not self._is_repeated or not self._edges.is_fixed(entries := weighting(self._edges)):
            return None
        if id(entries) not in kept:
            kept[id(entries)] = entries, make()  # so that no other tensor gets that id
        return kept[id(entries)][1]


class Unfinished(BaseException):
    """A batch has reached a hop that must first run on the whole graph. No model catches this."""

    def __init__(self, key: Any, step: Callable[..., Tensor], inputs: tuple[Tensor, ...]) -> None:
        self.key, self.step, self.inputs = key, step, inputs


class BatchHop(Hop):
    """In a batch: it gives the batch's rows of a finished result, or else stops the model."""

    def __init__(self, place: int, finished: dict[Any, Tensor]) -> None:
        self._place, self._finished, self._uses = place, finished, 0
        self._is_repeated = False

    def run(self, step: Callable[..., Tensor], inputs: Callable[[], tuple[Tensor, ...]]) -> Tensor:
        return self._result(step, inputs).clone()  # a model may write to it

    def mix(self, weighting: Weighting, x: Callable[[], Tensor], bias: Tensor | None) -> Tensor:
        def step(edges: Adjacency, whole: Tensor) -> Tensor:
            return edges.aggregate(weighting(edges), whole, spare_x=True)

        result = self._result(step, lambda: (x(),))
        return result.clone() if bias is None else result + bias

    def _result(
        self, step: Callable[..., Tensor], inputs: Callable[[], tuple[Tensor, ...]]
    ) -> Tensor:
        self._uses += 1
        if (key := (self._place, self._uses)) not in self._finished:
            raise Unfinished(key, step, inputs())
        return self._finished[key]
