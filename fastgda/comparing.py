"""`fastgda.compare`: several methods, with several seeds, on one labelled graph."""

from collections.abc import Iterable, Mapping
from typing import Any

from fastgda.adaptation import adapt
from fastgda.arguments import method_named
from fastgda.evaluation import evaluate
from fastgda.graph.checks import AnyGraph
from fastgda.methods.base import Method


def compare(
    model: Any,
    graph: AnyGraph,
    labels: Any,
    methods: Iterable[str | Method] | Mapping[str, str | Method] = ("auto", "graphcta"),
    *,
    seeds: int | Iterable[int] = 3,
    source: AnyGraph | None = None,
    **options: Any,
) -> Any:
    """Adapt with each method and seed, and score the results. No method sees the labels.

    Args:
        labels: (n,) class numbers, negative where unknown.
        methods: Names or settings objects, or a dictionary of them by the title of their row.
        seeds: How many, or which.
        source: The labelled source graph, for the methods that need it.
        options: For `adapt`.

    Returns:
        A data frame with a row for the unadapted model and one for each method. Each score of
        `evaluate`, and `seconds`, has a column of means and a column NAME_std of deviations.
        `attrs["basis"]` says what the labels can stand for.

    Examples:
        >>> table = fastgda.compare(model, target, target.y, ["auto", "shot"], seeds=2)
        >>> list(table.index), list(table.columns[:2])
        (['unadapted', 'auto', 'shot'], ['accuracy', 'accuracy_std'])
    """
    import pandas as pd

    if not isinstance(methods, Mapping):
        given = [*map(method_named, [methods] if isinstance(methods, str) else methods)]
        is_unique = len({each.name for each in given}) == len(given)
        methods = {each.name if is_unique else _title(each): each for each in given}
    if not methods or not (seeds := [*(range(seeds) if isinstance(seeds, int) else seeds)]):
        raise ValueError("compare needs at least one method and one seed")
    rows = []
    for title, method in zip(methods, map(method_named, methods.values()), strict=True):
        for seed in seeds:
            own = source if method.needs_source else None
            result = adapt(model, graph, method, seed=seed, source=own, **options)
            before, after = found = evaluate(result, labels)
            rows.append({"method": "unadapted", **before._asdict(), "seconds": 0.0})
            rows.append({"method": title, **after._asdict(), "seconds": result.report.seconds})
    table = pd.DataFrame(rows).groupby("method", sort=False).agg(["mean", "std"])
    table.attrs["basis"] = found.basis
    return table.set_axis([name + "_std" * (kind == "std") for name, kind in table.columns], axis=1)


def _title(method: Method) -> str:
    """With the settings that are not the defaults."""
    usual = vars(type(method)())
    changed = (f"{name}={value!r}" for name, value in vars(method).items() if value != usual[name])
    return " ".join([method.name, *changed])
