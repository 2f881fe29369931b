"""What every command shares: groups of options, `--config`, `--json` and exit codes."""

import functools
import json
import logging
import re
import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import is_dataclass
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any, NamedTuple, NoReturn

import typer

from fastgda.cli.config import TABLES, apply_config

# The first that fits applies.
EXIT_CODES: list[tuple[tuple[type[BaseException], ...], int]] = [
    ((ValueError, ImportError, FileNotFoundError, FileExistsError), 2),
    ((MemoryError,), 3),
    ((OSError,), 4),
]


LIMIT_BROKEN = 5


class Answer(NamedTuple):
    text: str
    values: dict[str, Any]  # for --json
    breaches: Sequence[str] = ()  # of the user's limits


def _shared(
    context: typer.Context,
    config: Annotated[
        Path | None,
        typer.Option(is_eager=True, callback=apply_config, help="A TOML file of options."),
    ] = None,
    json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    verbose: Annotated[bool, typer.Option("--verbose", help="Log each round.")] = False,
) -> None:
    """Its parameters are added to every command."""


def command(function: Callable[..., Answer]) -> Callable[..., None]:
    """Wrap `function` for typer. A parameter that is a dataclass becomes one option per field.

    One called `given` gets the values of all options.
    """
    own = signature(function).parameters
    groups: dict[str, Any] = {
        name: p.annotation for name, p in own.items() if is_dataclass(p.annotation)
    }
    parameters = [p for name, p in own.items() if name not in (*groups, "given")]
    for group in *groups.values(), _shared:
        parameters += signature(group).parameters.values()

    @functools.wraps(function)
    def run(**values: Any) -> None:
        options, as_json = list(values), values.pop("json")
        defaults = values.pop("context").default_map or {}
        if values.pop("verbose"):
            logging.basicConfig(format="%(asctime)s %(message)s")
            logging.getLogger("fastgda").setLevel(logging.INFO)
        for name in TABLES & values.keys():  # flags add to the file's table
            values[name] = [*defaults.get(name, ()), *(values[name] or ())]
        values |= {"given": dict(values)} if "given" in own else {}
        del values["config"]
        try:
            for name, group in groups.items():
                values[name] = group(
                    **{key: values.pop(key) for key in signature(group).parameters}
                )
            answer = function(**values)
        except Exception as error:
            for kinds, code in EXIT_CODES:
                if isinstance(error, kinds) or (code == 3 and _is_full_device(error)):
                    _fail(_one_line(error, options), code, as_json)
            raise
        except KeyboardInterrupt:
            _fail("stopped by Ctrl-C", 130, as_json)
        except SystemExit as stop:
            if stop.code != 143:
                raise
            _fail("stopped by SIGTERM", 143, as_json)
        print(_as_json(answer.values) if as_json else answer.text)
        if answer.breaches:
            _fail(" ".join(answer.breaches), LIMIT_BROKEN, as_json=False)

    keywords = [p.replace(kind=Parameter.KEYWORD_ONLY) for p in parameters]
    run.__signature__ = Signature(keywords)  # type: ignore[attr-defined]
    run.__annotations__ = {p.name: p.annotation for p in keywords}
    return run


def _is_full_device(error: Exception) -> bool:
    return isinstance(error, getattr(sys.modules.get("torch"), "OutOfMemoryError", ()))


def _one_line(error: Exception, options: Collection[str]) -> str:
    """The library's message, with the arguments that it advises spelt as options."""
    text = str(error) or "the memory ran out"
    if isinstance(error, OSError) and error.strerror:
        text = f"{error.filename}: {error.strerror}" if error.filename else error.strerror

    def spelt(match: re.Match[str]) -> str:
        name = match["name"]
        return f"{match['verb']} --{name.replace('_', '-')}" if name in options else match[0]

    return re.sub(r"\b(?P<verb>set|classes in) (?P<name>\w+)", spelt, " ".join(text.splitlines()))


def _fail(message: str, code: int, as_json: bool) -> NoReturn:
    typer.echo(f"fastgda: {message}", err=True)
    if as_json:
        print(json.dumps({"error": message, "exit_code": code}))
    raise typer.Exit(code)


def _as_json(values: dict[str, Any]) -> str:
    from fastgda.io.plain import plain

    return json.dumps(plain(values, strict=True))
