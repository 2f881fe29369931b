"""Models as a description in JSON and a set of weights. No class is ever imported by name."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from fastgda.io.names import listed
from fastgda.io.schema import Schema
from fastgda.io.tensors import read_tensors
from fastgda.models.adapted import Adapted, Correction, EachLabel, Retrained, Votes
from fastgda.models.backbones import Backbone
from fastgda.models.copying import copied, forget_edges, unwrapped
from fastgda.models.corrected import Corrected
from fastgda.models.foreign import Estimator, Scores
from fastgda.models.image import ImageClassifier
from fastgda.models.informed import Informed
from fastgda.models.predictor import Call, Predictor
from fastgda.models.profile import Profile
from fastgda.saving.folder import Saved, read_saved, write_saved
from fastgda.training.state import prefixed

# A name in saved files -> the class, built as Class(*parts, **config), and the modules in it.
# These names, the configs and the names of the weights are part of the format.
KINDS: dict[str, tuple[type[nn.Module], list[str]]] = {
    "backbone": (Backbone, []),
    "predictor": (Predictor, ["model"]),
    "adapted": (Adapted, ["base", "proposal"]),
    "correction": (Correction, []),
    "retrained": (Retrained, ["model"]),
    "informed": (Informed, ["base"]),
    "votes": (Votes, []),
    "each_label": (EachLabel, ["base", "heads"]),
    "scores": (Scores, []),
    "estimator": (Estimator, []),
    "corrected": (Corrected, ["base"]),  # only in version 1
    "image_classifier": (ImageClassifier, ["head"]),
}
_WRAPPED = re.compile(r"\b(module|_orig_mod)\.")
_GIVE_INSTANCE = "pass an instance as model=, or name its class with --model-class"
# In version 1, a backbone had these two buffers, which played no part in its scores.
_DROPPED = ("source_mean", "source_nodes")


def save_model(model: nn.Module, path: str | Path, *, overwrite: bool = False) -> None:
    """Save a model, with its names and its profile, as a folder that appears whole or not at all.

    `overwrite` replaces a saved model, and nothing else.

    Examples:
        >>> fastgda.save_model(model, "model")
    """
    write_saved(path, "model", *encode_model(model), overwrite=overwrite)


def load_model(
    path: str | Path,
    model: Any = None,
    *,
    call: Call | None = None,
    proposal: nn.Module | None = None,
) -> nn.Module:
    """The model of a saved model or run, on the CPU and in evaluation mode.

    Args:
        path: A saved folder. With `model`, also a state dict in a safetensors or torch file.
        model: For a class of your own, an instance to fill; or the estimator that was adapted.
        call: The function that `adapt` was given, if any.
        proposal: If a method of your own proposed a module of your own, an instance to fill.

    Examples:
        >>> fastgda.save_model(model, "model")
        >>> fastgda.load_model("model").config["hidden"]
        16
    """
    file = Path(path).expanduser()
    if not file.is_file():
        return decode_model(read_saved(path), model, call, proposal)
    if model is None:
        raise ValueError(f"{path} is a file of weights, not a saved folder: {_GIVE_INSTANCE}")
    return _filled(unwrapped(model), _read_weights(file), file)


def encode_model(model: nn.Module) -> tuple[dict[str, Any], dict[str, Tensor]]:
    model = unwrapped(model)
    weights = model.state_dict()
    if others := [name for name, value in weights.items() if not isinstance(value, Tensor)]:
        raise ValueError(f"only tensors can be saved, but the model's state has {listed(others)}")
    entries = {"model": _describe(model), **Schema.of(model).to_dict()}
    entries["profile"] = (profile := Profile.of(model)) and asdict(profile)
    return entries, prefixed("model", weights)


def decode_model(saved: Saved, instance: Any, call: Call | None, proposal: Any) -> nn.Module:
    if hasattr(instance, "predict_proba") and not isinstance(instance, nn.Module):
        instance = Estimator(instance)
    weights, schema = saved.group("model"), decode_schema(saved)
    with saved.decoding(), torch.random.fork_rng(devices=[]):  # new layers draw their weights
        _check_sizes(saved.manifest["model"], saved, schema)
        model = _build(saved.manifest["model"], _instances(instance), saved.path, proposal)
        profile = (entry := saved.manifest.get("profile")) and Profile.from_dict(entry)
    model = _filled(model, weights, saved.path)
    schema.attach(model)
    for part in model.modules():
        if isinstance(part, Predictor) and part.takes == "call":
            vars(part)["call"] = call
    if profile:
        saved.require(profile.temperature > 0, "profile")
        profile.attach(model)
    return model


def decode_schema(saved: Saved) -> Schema:
    with saved.decoding():
        return Schema.from_dict(saved.manifest)


def _check_sizes(description: dict[str, Any], saved: Saved, schema: Schema) -> None:
    """Before anything is built: each size must be that of a saved weight, and of the names."""
    shapes = [weight.shape for weight in saved.group("model").values()]
    config, total = description.get("config", {}), sum(shape.numel() for shape in shapes)
    sizes = {
        "num_features": schema.feature_names,
        "num_classes": schema.class_names,
        "hidden": None,
    }
    for name, names in sizes.items():
        if name in config:
            saved.require(any(config[name] in shape for shape in shapes), name)
            saved.require(not names or config[name] in (0, len(names)), name)
    if description["kind"] == "backbone":
        hidden, layers = config["hidden"], config["layers"]
        least = hidden * (config["num_features"] + config["num_classes"] + (layers - 1) * hidden)
        least += hidden**2 * (config["kind"] == "gin")
        saved.require(layers <= len(shapes) and least <= total, "the model's size")
    elif description["kind"] == "correction":
        least = (config["num_features"] + config["num_classes"]) * config["num_classes"]
        saved.require(least <= total, "the model's size")
    if description["kind"] == "each_label":  # each head has two classes
        schema = schema._replace(class_names=None)
    for part in description.get("parts", ()):
        _check_sizes(part, saved, schema)


def _describe(model: nn.Module) -> dict[str, Any]:
    for kind, (cls, names) in KINDS.items():
        if type(model) is cls:
            found = (part for name in names if (part := getattr(model, name)) is not None)
            parts = [each for p in found for each in (p if isinstance(p, nn.ModuleList) else [p])]
            described = [*map(_describe, parts)]
            if kind == "adapted" and described[-1]["kind"] == "custom":
                described[-1]["kind"] = "own_proposal"
            return {"kind": kind, "config": model.config, "parts": described}
    return {"kind": "custom", "class_name": type(model).__name__}


def _instances(instance: nn.Module | None) -> Iterator[nn.Module]:
    """The user's own, and then copies: an adapted model may hold it with two sets of weights."""
    if instance is not None:
        yield (instance := unwrapped(instance))
        while True:
            yield copied(instance)


def _build(
    description: dict[str, Any], instances: Iterator[nn.Module], path: Path, proposal: Any
) -> nn.Module:
    kind = description["kind"]
    if kind == "own_proposal":
        if proposal is None:
            raise ValueError(
                f"{path} holds your own {description['class_name']}: in Python, pass proposal="
            )
        return proposal
    may_be_given = kind in ("custom", "backbone", "estimator")
    if may_be_given and (instance := next(instances, None)) is not None:
        return instance
    if kind == "custom":
        raise ValueError(f"{path} holds your own {description['class_name']}: {_GIVE_INSTANCE}")
    if kind not in KINDS:
        raise ValueError(f"{path} holds a {kind!r} model, from a newer release; upgrade fastgda")
    parts = [_build(part, instances, path, proposal) for part in description["parts"]]
    return KINDS[kind][0](*parts, **description["config"])


def _filled(model: nn.Module, weights: Mapping[str, Tensor], path: Path) -> nn.Module:
    """The weights are checked first, so that a model they do not fit stays as it was."""
    own = model.state_dict(keep_vars=True)
    # DataParallel, DistributedDataParallel and torch.compile put a word into each name.
    bare = {_WRAPPED.sub("", name): name for name in own}
    weights = {k if k in own else bare.get(_WRAPPED.sub("", k), k): w for k, w in weights.items()}
    weights = {k: w for k, w in weights.items() if k in own or not k.endswith(_DROPPED)}
    sized = [name for name in own if name in weights and not nn.parameter.is_lazy(own[name])]
    faults = {
        "it lacks": [name for name in own if name not in weights],
        "the model has no": [name for name in weights if name not in own],
        "shapes differ in": [name for name in sized if own[name].shape != weights[name].shape],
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
