"""Checking that no output of a command would replace one of its inputs."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fastgda.cli.settings import named_paths

Given = Mapping[str, Any]  # every option of a command, by name


def check_apart(outputs: Sequence[Path], given: Given) -> None:
    """Every path among the options is an input, but those that name the outputs."""
    own = ("out", "scores", "report", "checkpoint")
    inputs = [value for name, value in given.items() if isinstance(value, Path) and name not in own]
    tables = [*(given.get("node_table") or ()), *(given.get("edge_table") or ())]
    inputs += [path for _, path in named_paths(tables)]
    if code := (given.get("model_class") or "").rpartition(":")[0]:
        inputs.append(Path(code))
    for source in (path.expanduser() for path in inputs):
        is_data_folder = source.is_dir() and not (source / "fastgda.json").exists()
        for output in (path.expanduser() for path in outputs):
            if source.is_file() and output.exists() and output.samefile(source):
                raise ValueError(f"{output} is an input; choose another name for the output")
            if is_data_folder and output.resolve().is_relative_to(source.resolve()):
                raise ValueError(f"{output} is in the input {source}; write it elsewhere")
