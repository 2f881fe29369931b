"""Class probabilities by node id, as a table."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from fastgda.io.atomic import atomic_write
from fastgda.io.formats import PARQUET, table_format

SEPARATORS = {".csv": ",", ".tsv": "\t"}
# What a spreadsheet would run. Leading apostrophes count too, so that escaping can be undone.
FORMULA = r"^'*(\s*[=+\-@]|[\t\r])"
NUMBER = r"^[+-]?\d+(\.\d+)?$"


def write_scores(
    path: str | Path,
    node_ids: Any,
    probabilities: Any,
    class_names: Sequence[str],
    *,
    before: Any = None,
    crossed: Any = None,
    multilabel: bool = False,
    overwrite: bool = False,
) -> None:
    """Write the columns `id`, `prediction` and `p_CLASS` for each class, atomically.

    `path` ends in .parquet, .csv or .tsv; the last two may add .gz or .zst. In CSV and TSV, text
    that a spreadsheet would run as a formula gets a leading apostrophe. Parquet keeps every byte.
    With `multilabel`, the prediction is the labels above 0.5, joined by bars. Unadapted
    probabilities `before` add `prediction_before` and `before_CLASS`; `crossed` adds its own.

    Examples:
        >>> fastgda.io.write_scores("scores.csv", ["a"], [[0.25, 0.75]], ["ok", "fraud"])
        >>> pd.read_csv("scores.csv").values.tolist()
        [['a', 'fraud', 0.25, 0.75]]
    """
    suffix, _ = scores_format(path)
    scores = torch.as_tensor(probabilities).detach().cpu().float()
    if scores.shape != (len(node_ids), len(class_names)):
        raise ValueError(
            f"probabilities have shape {tuple(scores.shape)}, "
            f"but there are {len(node_ids)} ids and {len(class_names)} class names"
        )
    ids = node_ids if isinstance(node_ids, pa.Array | pa.ChunkedArray) else pa.array(node_ids)
    names = pa.array(map(str, class_names), pa.string())
    as_text = _as_spreadsheet_text if suffix in SEPARATORS else lambda values: values

    def columns(matrix: Tensor, answer: str, prefix: str) -> dict[str, Any]:
        if multilabel:
            rows, labels = (matrix > 0.5).nonzero().T.numpy()
            starts = np.searchsorted(rows, np.arange(len(matrix) + 1))
            lists = pa.ListArray.from_arrays(starts, names.take(labels))
            answers = as_text(pc.binary_join(lists, "|"))
        else:
            answers = as_text(names).take(matrix.argmax(1).numpy())
        titles = (f"{prefix}_{name}" for name in class_names)
        return {answer: answers, **dict(zip(titles, matrix.T.contiguous().numpy(), strict=True))}

    found = {"id": as_text(ids), **columns(scores, "prediction", "p")}
    if before is not None:
        unadapted = torch.as_tensor(before).detach().cpu().float()
        found |= columns(unadapted, "prediction_before", "before")
    if crossed is not None:
        ways = torch.as_tensor(crossed).cpu().numpy() + 1
        found["crossed"] = pa.array(["down", None, "up"]).take(ways)
    _write(path, pa.table(found), overwrite)


def write_ids(path: str | Path, ids: pa.Array, *, overwrite: bool = False) -> None:
    """With an empty column `label`."""
    ids = _as_spreadsheet_text(ids) if scores_format(path)[0] in SEPARATORS else ids
    _write(path, pa.table({"id": ids, "label": pa.nulls(len(ids), pa.string())}), overwrite)


def _write(path: str | Path, table: pa.Table, overwrite: bool) -> None:
    from pyarrow import csv, parquet

    suffix, compression = scores_format(path)
    with (
        atomic_write(path, overwrite=overwrite) as staged,
        pa.output_stream(staged, compression) as stream,
    ):
        if suffix in SEPARATORS:
            csv.write_csv(table, stream, csv.WriteOptions(delimiter=SEPARATORS[suffix]))
        else:
            parquet.write_table(table, stream)


def scores_format(path: str | Path) -> tuple[str, str | None]:
    """The suffix and compression of `path`, which must suit scores."""
    suffix, compression = table_format(Path(path))
    if suffix not in SEPARATORS and (suffix not in PARQUET or compression):
        raise ValueError(f"{path}: scores are written as .parquet, .csv or .tsv (also .csv.gz)")
    return suffix, compression


def _as_spreadsheet_text(values: pa.Array) -> pa.Array:
    if pa.types.is_integer(values.type):
        return values
    text = values.cast(pa.string())
    runs = pc.and_not(*(pc.match_substring_regex(text, form) for form in (FORMULA, NUMBER)))
    return pc.if_else(runs, pc.binary_join_element_wise("'", text, ""), text)
