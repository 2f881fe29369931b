"""Models as a description in JSON and a set of weights. No class is ever imported by name."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from fastgda.io.names import listed
from fastgda.io.schema import Schema
from fastgda.io.tensors import read_tensors
from fastgda.models.backbones import Backbone
from fastgda.models.copying import forget_edges
from fastgda.models.corrected import Corrected
from fastgda.models.image import ImageClassifier
from fastgda.models.predictor import Predictor
from fastgda.saving.folder import Saved, read_saved, write_saved
from fastgda.training.state import prefixed

# A name in saved files -> the class, built as Class(*parts, **config), and the modules in it.
# These names, the configs and the names of the weights are part of the format.
KINDS: dict[str, tuple[type[nn.Module], list[str]]] = {
    "backbone": (Backbone, []),
    "predictor": (Predictor, ["model"]),
    "corrected": (Corrected, ["base"]),
    "image_classifier": (ImageClassifier, ["head"]),
}
_GIVE_INSTANCE = "pass an instance as model=, or name its class with --model-class"


def save_model(model: nn.Module, path: str | Path, *, overwrite: bool = False) -> None:
    """Save a model, with its feature and class names, as a folder that appears whole or not at all.

    `overwrite` replaces a saved model, and nothing else.
    """
    write_saved(path, "model", *encode_model(model), overwrite=overwrite)


def load_model(path: str | Path, model: nn.Module | None = None) -> nn.Module:
    """The model of a saved model or run, on the CPU and in evaluation mode.

    Args:
        path: A saved folder. With `model`, also a state dict in a safetensors or torch file.
        model: For a class of your own, an instance to fill.
    """
    file = Path(path).expanduser()
    if not file.is_file():
        return decode_model(read_saved(path), model)
    if model is None:
        raise ValueError(f"{path} is a file of weights, not a saved folder: {_GIVE_INSTANCE}")
    return _filled(model, _read_weights(file), file)


def encode_model(model: nn.Module) -> tuple[dict[str, Any], dict[str, Tensor]]:
    model = getattr(model, "_orig_mod", model)  # what torch.compile wraps
    weights = model.state_dict()
    if others := [name for name, value in weights.items() if not isinstance(value, Tensor)]:
        raise ValueError(f"only tensors can be saved, but the model's state has {listed(others)}")
    entries = {"model": _describe(model), **Schema.of(model)._asdict()}
    return entries, prefixed("model", weights)


def decode_model(saved: Saved, instance: nn.Module | None) -> nn.Module:
    with saved.decoding(), torch.random.fork_rng(devices=[]):  # new layers draw their weights
        model = _build(saved.manifest["model"], instance, saved.path)
    model = _filled(model, saved.group("model"), saved.path)
    Schema(*map(saved.manifest.get, Schema._fields)).attach(model)
    return model


def _describe(model: nn.Module) -> dict[str, Any]:
    for kind, (cls, names) in KINDS.items():
        if type(model) is cls:
            parts = [_describe(getattr(model, name)) for name in names]
            return {"kind": kind, "config": _config(model), "parts": parts}
    return {"kind": "custom", "class_name": type(model).__name__}


def _config(model: Any) -> dict[str, Any]:
    if isinstance(model, Predictor):
        return {"gives_probabilities": model.gives_probabilities}
    return model.config


def _build(description: dict[str, Any], instance: nn.Module | None, path: Path) -> nn.Module:
    kind = description["kind"]
    if kind in ("custom", "backbone") and instance is not None:
        return getattr(instance, "_orig_mod", instance)
    if kind == "custom":
        raise ValueError(f"{path} holds your own {description['class_name']}: {_GIVE_INSTANCE}")
    if kind not in KINDS:
        raise ValueError(f"{path} holds a {kind!r} model, from a newer release; upgrade fastgda")
    parts = [_build(part, instance, path) for part in description["parts"]]
    return KINDS[kind][0](*parts, **description["config"])


def _filled(model: nn.Module, weights: Mapping[str, Tensor], path: Path) -> nn.Module:
    """The weights are checked first, so that a model they do not fit stays as it was."""
    own = model.state_dict(keep_vars=True)
    faults = {
        "it lacks": [name for name in own if name not in weights],
        "the model has no": [name for name in weights if name not in own],
        "shapes differ in": [
            name
            for name, tensor in own.items()
            if name in weights
            and not nn.parameter.is_lazy(tensor)
            and tensor.shape != weights[name].shape
        ],
    }
    if found := [f"{fault} {listed(names, 3)}" for fault, names in faults.items() if names]:
        raise ValueError(f"{path} does not fit the model: {'; '.join(found)}")
    for name, tensor in own.items():
        if tensor.dtype != weights[name].dtype:
            tensor.data = tensor.data.to(weights[name].dtype)
    model.load_state_dict(weights)
    forget_edges(model)
    return model.eval()


def _read_weights(file: Path) -> Mapping[str, Tensor]:
    if file.suffix == ".safetensors":
        return read_tensors(file)
    remedy = "save the weights alone, with torch.save(model.state_dict(), path)"
    with file.open("rb") as stream:
        try:
            weights = torch.load(stream, map_location="cpu", weights_only=True)
        except Exception:  # each stage of the decoder has its own errors
            raise ValueError(f"{file} is damaged or holds pickled code; {remedy}") from None
    if not isinstance(weights, Mapping) or not all(isinstance(w, Tensor) for w in weights.values()):
        raise ValueError(f"{file} holds more than a state dict; {remedy}")
    return weights
