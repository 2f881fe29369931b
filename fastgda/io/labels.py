"""Class names to class numbers."""

import re
from collections.abc import Callable, Sequence

import pyarrow as pa
import torch
from torch import Tensor

from fastgda.io.names import Names, listed, loose

# As exporters write a missing value. In lower case, "none" is a word and may be a class.
_UNLABELLED = re.compile(
    r"\s*(|-\d*|\?|None|\\N|#N/A|#[A-Z/0]+[!?]|<NA>|(?i:unknown|n/?a|nan|null)\.?)\s*"
)
_FEWEST_NAMES = 20  # with this many classes, and most of them in one row, a column holds names


def encode_labels(
    labels: pa.Array, class_names: Sequence[str] | None, place: Callable[[int], str]
) -> tuple[Tensor, list[str]]:
    """Return `y`, with -1 for no label, and the class names. `place(row)` starts an error."""
    encoded = labels.cast(pa.string()).fill_null("").dictionary_encode()
    # pandas writes whole numbers as 1.0 once a column has a gap.
    values = [re.sub(r"^(-?\d+)\.0+$", r"\1", value) for value in encoded.dictionary.to_pylist()]

    def first_use(value: str) -> str:
        return place(encoded.indices.index(values.index(value)).as_py())

    names = _classes_in(values, first_use) if class_names is None else list(map(str, class_names))
    filled = len(labels) - labels.null_count
    if class_names is None and len(names) >= max(_FEWEST_NAMES, 0.9 * filled):
        raise ValueError(
            f"{first_use(names[0])}: nearly every label is different, so these are names and not "
            "classes; set label_column to another column, or set ignore_columns to this one"
        )
    known = Names(names)
    numbers = []
    for value in values:
        matches = [] if value == "None" and value not in names else known.find(value)
        if len(matches) != 1 and not _UNLABELLED.fullmatch(value):
            raise ValueError(f"{first_use(value)}: {value!r} is not one of {listed(names)}")
        numbers.append(matches[0] if matches else -1)
    return torch.tensor(numbers, dtype=torch.long)[torch.tensor(encoded.indices.to_numpy())], names


def _classes_in(values: list[str], first_use: Callable[[str], str]) -> list[str]:
    spellings: dict[str, str] = {}
    for value in values:
        key = loose(value)
        if not _UNLABELLED.fullmatch(value) and spellings.setdefault(key, value) != value:
            raise ValueError(
                f"{first_use(value)}: {value!a} looks like {spellings[key]!a}; "
                "spell each class one way, or list the classes in class_names"
            )
    names = list(spellings.values())
    if names == ["1"] and "-1" in values:
        raise ValueError(
            f"{first_use('-1')}: -1 means no label, which leaves one class; "
            "if it is a class, set class_names to -1 and 1"
        )
    return sorted(names, key=int if all(map(str.isdecimal, names)) else str)
