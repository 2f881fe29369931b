"""Values as JSON holds them."""

import json
from collections.abc import Mapping
from dataclasses import fields
from typing import Any


def plain(value: Any, *, strict: bool = False) -> Any:
    """Only dicts, lists, strings and numbers. If `strict`, NaN and infinities become None."""
    text = json.dumps(value, default=lambda v: v.tolist() if hasattr(v, "tolist") else str(v))
    return json.loads(text, parse_constant=(lambda _: None) if strict else None)


def known_fields(cls: Any, values: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of a dataclass from its JSON, less any entries that a later release added."""
    known = {each.name: values[each.name] for each in fields(cls) if each.name in values}
    return {name: tuple(v) if isinstance(v, list) else v for name, v in known.items()}
