"""Image data sets: folders by class, unlabelled folders and list files."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

if TYPE_CHECKING:
    from PIL.Image import Image

_SUFFIXES = {".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".png", ".ppm", ".tif", ".tiff", ".webp"}
_LIST_LINE = re.compile(r"(?P<path>.+?)(?:\s+(?P<label>-?\d+))?")  # a path may contain spaces


@dataclass(frozen=True)
class ImageFiles:
    """Image paths with their labels, −1 where there is none, and the name of each class."""

    paths: list[str]
    y: Tensor
    classes: list[str]


def image_files(
    path: str | Path, *, classes: Sequence[str] | None = None, root: str | Path | None = None
) -> ImageFiles:
    """List the images of a folder or of a list file, without opening them.

    Args:
        path: A folder of images, a folder with one subfolder per class, or a text file whose
            lines are `PATH LABEL` or `PATH`.
        classes: The class names in label order, to number a folder's classes as another domain's
            are. By default, the subfolders in sorted order.
        root: What a list file's paths are relative to. By default, the folder that holds it.

    Examples:
        >>> fastgda.datasets.image_files("source").classes
        ['blue', 'red']
    """
    path = Path(path).expanduser().absolute()
    if path.is_dir():
        files = _read_folder(path, classes)
    elif path.is_file():
        files = _read_list(path, path.parent if root is None else Path(root).absolute())
    else:
        raise ValueError(f"{path} is neither a folder of images nor a list file")
    if not files.paths:
        raise ValueError(f"{path} has no images ({', '.join(sorted(_SUFFIXES))})")
    return files


def read_image(path: str | Path) -> "Image":
    """Decode an image as a viewer shows it: upright, in 8-bit RGB, transparency over white."""
    from PIL import Image, ImageOps

    try:
        with Image.open(path) as file:
            image = ImageOps.exif_transpose(file)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise ValueError(f"cannot read the image {path}: {error}") from error
    if image.mode.startswith("I;16"):  # Pillow's own conversion clips at 255
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def images_in(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        found = (Path(parent, name) for name in names if not name.startswith("."))
        yield from (path for path in found if path.suffix.lower() in _SUFFIXES)


def _read_folder(folder: Path, classes: Sequence[str] | None) -> ImageFiles:
    paths = sorted(images_in(folder))

    # Classes begin where the tree first branches, which skips wrappers such as amazon/images/.
    nested = {path.parent for path in paths} - {folder}
    top = Path(os.path.commonpath(nested)) if nested else folder
    if top != folder and classes is not None and top.name in classes:
        top = top.parent
    owners = [p.relative_to(top).parts[0] if top in p.parent.parents else None for p in paths]

    present = sorted({owner for owner in owners if owner is not None})
    classes = present if classes is None else list(classes)
    if unknown := sorted(set(present) - set(classes)):
        raise ValueError(f"{top} has the folders {unknown}, which are not among the given classes")
    labels = {None: -1} | {name: label for label, name in enumerate(classes)}
    return ImageFiles([str(p) for p in paths], torch.tensor([labels[o] for o in owners]), classes)


def _read_list(file: Path, root: Path) -> ImageFiles:
    try:
        lines = file.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise ValueError(f"{file} is not a list of images in UTF-8 text") from error
    paths, labels, folders = [], [], {}
    for number, line in enumerate(lines, 1):
        if match := _LIST_LINE.fullmatch(line.strip()):
            path, label = root / match["path"].replace("\\", "/"), int(match["label"] or -1)
            if not path.is_file():
                raise ValueError(
                    f"{file}, line {number}: there is no file {path}; "
                    "pass root= if the paths are relative to another folder"
                )
            paths.append(str(path))
            labels.append(label)
            folders[label] = path.parent.name
    classes = [folders.get(label, str(label)) for label in range(max(labels, default=-1) + 1)]
    if len(set(classes)) < len(classes):  # the images are not filed by class
        classes = [str(label) for label in range(len(classes))]
    return ImageFiles(paths, torch.tensor(labels), classes)
