"""NAME=VALUE settings, checked against the dataclass or function that takes them."""

import ast
import csv
import dataclasses
import inspect
import pkgutil
import sys
from collections.abc import Collection, Iterable
from pathlib import Path
from types import UnionType
from typing import TYPE_CHECKING, Annotated, Any, get_args, get_type_hints

import typer

import fastgda
from fastgda.cli.command import Answer

if TYPE_CHECKING:
    from fastgda.methods.base import Method

_WORDS = {"true": True, "false": False, "none": None}


def methods(name: Annotated[str | None, typer.Argument(help="By default, all.")] = None) -> Answer:
    """List the methods, or explain the settings of one."""
    from fastgda.methods.registry import METHODS

    found = METHODS if name is None else {name: type(make_method(name, []))}
    values = {key: dataclasses.asdict(method()) for key, method in found.items()}
    texts = {key: inspect.getdoc(method) or "" for key, method in found.items()}
    if name is None:
        lines = [f"{key:<10}{text.splitlines()[0]}" for key, text in texts.items()]
    else:
        defaults = (f"    --set {key}={value!r}" for key, value in values[name].items())
        lines = [texts[name], "", "Defaults:", *defaults]
    return Answer("\n".join(lines), values)


def make_method(name: str, pairs: Iterable[str]) -> "Method":
    from fastgda.methods.registry import METHODS

    try:
        method: Any = imported(name) if ":" in name else METHODS.get(name)
    except (ImportError, AttributeError) as error:
        raise ValueError(f"--method {name}: {error}") from None
    if not isinstance(method, type) or not issubclass(method, fastgda.Method):
        known = ", ".join(METHODS)
        raise ValueError(f"--method must be one of {known} or file.py:Class, not {name!r}")
    names = [setting.name for setting in dataclasses.fields(method)]
    return method(**checked_settings(pairs, method, names))


def imported(name: str) -> Any:
    """What module:Name or file.py:Name names."""
    module, _, attribute = name.rpartition(":")
    is_file = module.endswith(".py")
    sys.path.insert(0, str(Path(module).parent.absolute() if is_file else Path.cwd()))
    return pkgutil.resolve_name(f"{Path(module).stem}:{attribute}" if is_file else name)


def checked_settings(pairs: Iterable[str], owner: Any, names: Collection[str]) -> dict[str, Any]:
    values, types = parse_pairs(pairs), get_type_hints(owner)
    for name, value in values.items():
        if name not in names:
            raise ValueError(f"{owner.__name__} has no setting {name!r}; it has {', '.join(names)}")
        if not _fits(value, types[name]):
            expected = getattr(types[name], "__name__", types[name])
            raise ValueError(f"{owner.__name__}: {name} must be {expected}, not {value!r}")
    return values


def parse_pairs(pairs: Iterable[str]) -> dict[str, Any]:
    """A value is a Python literal, true, false or none, or else text."""
    values = {}
    for pair in pairs:
        name, equals, text = map(str.strip, pair.partition("="))
        if not equals:
            raise ValueError(f"expected NAME=VALUE, not {pair!r}")
        try:
            value = ast.literal_eval(text)
        except (ValueError, SyntaxError):
            value = _WORDS.get(text, text)
        values[name.replace("-", "_")] = value
    return values


def named_paths(pairs: Iterable[str] | None) -> list[tuple[str, Path]]:
    found = [pair.partition("=") for pair in pairs or ()]
    if bad := [name for name, equals, _ in found if not equals]:
        raise ValueError(f"expected NAME=FILE, not {bad[0]!r}")
    return [(name.strip(), Path(path)) for name, _, path in found]


def split(text: str | None) -> list[str] | None:
    """Names separated by commas, and quoted as in CSV where they hold one."""
    return None if text is None else next(csv.reader([text], skipinitialspace=True), [])


def _fits(value: Any, kind: Any) -> bool:
    if isinstance(kind, UnionType):
        return any(_fits(value, each) for each in get_args(kind))
    if kind in (bool, int, float, str, type(None)):
        return type(value) is kind or (kind is float and type(value) is int)
    return True  # left to the owner's own checks
