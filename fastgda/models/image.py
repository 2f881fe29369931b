"""Pretrained image backbones, which turn folders of images into feature vectors."""

import hashlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch_geometric.data import Data

from fastgda.datasets.images import image_files, read_image
from fastgda.io.atomic import atomic_write

_IMAGES_PER_CACHE_FILE = 256  # an interrupted run loses at most this many


class ImageBackbone(nn.Module):
    """A vision model from the Hugging Face hub or a folder: pixels (n, 3, h, w) to features.

    Examples:
        >>> fastgda.ImageBackbone("microsoft/resnet-50").embed("source").class_names
        ['blue', 'red']
    """

    def __init__(self, name: str = "microsoft/resnet-50") -> None:
        super().__init__()
        try:
            from transformers import AutoImageProcessor, AutoModel
        except ImportError as error:
            raise ImportError("images need an extra: pip install '.[images]'") from error
        self.name = str(name)
        self.processor = AutoImageProcessor.from_pretrained(name)
        with torch.random.fork_rng(devices=[]):  # layers that the checkpoint lacks are drawn
            network = AutoModel.from_pretrained(name, use_safetensors=True, dtype=torch.float32)
        self.network = network.to(memory_format=torch.channels_last)
        self.eval()

    def forward(self, pixels: Tensor) -> Tensor:
        pixels = pixels.contiguous(memory_format=torch.channels_last)
        # Inside a caller's autocast block, cached 16-bit weights would outlive a training step.
        fast = _has_bfloat16(pixels.device)
        with torch.autocast(pixels.device.type, torch.bfloat16, fast, cache_enabled=False):
            output = self.network(pixel_values=pixels)
        is_convolutional = output.last_hidden_state.ndim == 4
        features = output.pooler_output if is_convolutional else output.last_hidden_state[:, 0]
        return features.flatten(1).float()

    def pixels(self, paths: Sequence[str]) -> Tensor:
        """Read, resize and normalise images as the backbone expects, onto its device."""

        def prepare(path: str) -> Tensor:
            return self.processor(read_image(path), return_tensors="pt")["pixel_values"]

        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            return torch.cat(list(pool.map(prepare, paths))).to(self.network.device)

    @torch.no_grad()
    def features(self, paths: Sequence[str]) -> Tensor:
        """The features (n, d) of image files, on the CPU."""
        # A CPU is fastest while a batch's activations stay in its cache.
        batches = _pieces(paths, 4 if self.network.device.type == "cpu" else 64)
        return torch.cat([self(self.pixels(batch)).cpu() for batch in batches])

    def embed(
        self,
        path: str | Path,
        *,
        classes: Sequence[str] | None = None,
        root: str | Path | None = None,
        cache: str | Path | None = None,
    ) -> Data:
        """The features of a folder or list file, as a `Data` without edges.

        It has `x`, `y` (−1 for no label), `class_names`, `paths` and `backbone`. The first three
        arguments are those of `image_files`. Features are kept in the folder `cache`, by default
        the user's cache folder, and computed again when an image or the backbone changes.
        """
        import pooch

        files = image_files(path, classes=classes, root=root)
        folder = Path(cache or pooch.os_cache("fastgda") / "features") / self._fingerprint()
        pieces = _pieces(files.paths, _IMAGES_PER_CACHE_FILE)
        x = torch.cat([self._cached_features(paths, folder) for paths in pieces])
        return Data(
            x=x, y=files.y, class_names=files.classes, paths=files.paths, backbone=self.name
        )

    def _fingerprint(self) -> str:
        digest = hashlib.sha256(self.processor.to_json_string().encode())
        for tensor in self.network.state_dict().values():
            digest.update(tensor.cpu().numpy().tobytes())
        return digest.hexdigest()[:32]

    def _cached_features(self, paths: Sequence[str], folder: Path) -> Tensor:
        stamps = [(path, (s := Path(path).stat()).st_size, s.st_mtime_ns) for path in paths]
        file = folder / f"{hashlib.sha256(repr(stamps).encode()).hexdigest()[:32]}.safetensors"
        if not file.exists():
            features = self.features(paths)
            with atomic_write(file, overwrite=True) as staged:
                save_file({"x": features}, staged)
        return load_file(file)["x"]


class ImageClassifier(nn.Module):
    """A backbone and the model on its features. It takes pixels, or those features."""

    def __init__(self, head: nn.Module, backbone: ImageBackbone | str) -> None:
        super().__init__()
        self.head = head
        self.backbone = ImageBackbone(backbone) if isinstance(backbone, str) else backbone
        self.config = {"backbone": self.backbone.name}
        self.eval()

    def forward(
        self, x: Tensor, edge_index: Tensor | None = None, edge_weight: Tensor | None = None
    ) -> Tensor:
        return self.head(self.backbone(x) if x.ndim == 4 else x, edge_index, edge_weight)


def _pieces(paths: Sequence[str], size: int) -> list[Sequence[str]]:
    return [paths[start : start + size] for start in range(0, len(paths), size)]


def _has_bfloat16(device: torch.device) -> bool:
    """Whether the device multiplies bfloat16 in hardware; emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
