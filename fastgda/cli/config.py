"""Options from a TOML file. Flags on the command line win over it."""

import tomllib
from pathlib import Path
from typing import Any

import typer

_FILES = {"node_table", "edge_table"}
TABLES = {"set", "model_arg", *_FILES}  # options that take NAME=VALUE, several times


def apply_config(context: typer.Context, path: Path | None) -> None:
    """Keys at the top serve every command that has that option, and `[adapt]` serves one."""
    if path is not None:
        commands = context.find_root().command.commands  # type: ignore[attr-defined]
        options = {
            name: {p.name for p in each.params} - {"config"} for name, each in commands.items()
        }
        try:
            table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
            context.default_map = _defaults(table, options, str(context.info_name))
        except (OSError, ValueError) as error:
            typer.echo(f"fastgda: {path}: {getattr(error, 'strerror', error)}", err=True)
            raise typer.Exit(2) from None


def _defaults(table: dict[str, Any], options: dict[str, set[str]], command: str) -> dict[str, Any]:
    # `report` is a command and also an option.
    sections = {k: v for k, v in table.items() if k in options and isinstance(v, dict)}
    shared = {k: v for k, v in table.items() if k not in sections}
    values = _checked(shared, {name for each in options.values() for name in each}, "any command")
    for name, section in sections.items():
        own = _checked(section, options[name], name)
        values |= own if name == command else {}
    return {name: _as_typed(name, values[name]) for name in values.keys() & options[command]}


def _checked(table: dict[str, Any], known: set[str], owner: str) -> dict[str, Any]:
    values = {key.replace("-", "_"): value for key, value in table.items()}
    if unknown := sorted(values.keys() - known):
        raise ValueError(f"{unknown[0]!r} is not an option of {owner}")
    return values


def _as_typed(name: str, value: Any) -> str | list[str]:
    """A value as it would be typed, so that it is checked in the same way."""
    if name in TABLES:
        if not isinstance(value, dict):
            raise ValueError(f"{name} must be a table, as in {name} = {{ name = 1 }}")
        return [
            f"{key}={item if item == 'none' or name in _FILES else repr(item)}"
            for key, item in value.items()
        ]
    if isinstance(value, list):
        return ",".join('"' + str(item).replace('"', '""') + '"' for item in value)
    return str(value)
