import os
from pathlib import Path

import numpy as np
import pytest
import torch

from fastgda_kernels.backends import force

if not torch.cuda.is_available():
    os.environ.setdefault("TRITON_INTERPRET", "1")


@pytest.fixture(params=["cpu", "plain", "gpu"])
def device(request):
    """Each back end in turn, and its tensors' device. Without a GPU, Triton is interpreted."""
    if request.param == "gpu":
        pytest.importorskip("triton")
    with force(request.param):
        yield "cuda" if request.param != "cpu" and torch.cuda.is_available() else "cpu"


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture
def images(tmp_path, monkeypatch):
    """Noisy reds and blues in source/ and, darker, in target/, and a tiny backbone in net/."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / "cache")
    transformers, Image = map(pytest.importorskip, ["transformers", "PIL.Image"])
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16], depths=[1])
    transformers.ResNetModel(config).save_pretrained("net")
    Path("net/preprocessor_config.json").write_text(
        '{"image_processor_type": "ConvNextImageProcessor", "size": {"shortest_edge": 16}}'
    )
    draws = np.random.default_rng(0)
    for domain, light in {"source": 200, "target": 160}.items():
        for name, colour in {"red": [1, 0, 0], "blue": [0, 0, 1]}.items():
            Path(domain, name).mkdir(parents=True)
            for number in range(12):
                pixels = np.multiply(colour, light) + draws.integers(50, size=(16, 16, 3))
                Image.fromarray(pixels.astype(np.uint8)).save(f"{domain}/{name}/{number}.png")
