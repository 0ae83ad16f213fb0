"""Watches which scans a program's batches are read from, and which images it writes after a prediction."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from monai.data import MetaTensor

from voxlint.runtime.audit import listen
from voxlint.runtime.guard import WRITE_FLAGS
from voxlint.runtime.patches import Patches
from voxlint.source.rehearsal.answers import Aim
from voxlint.source.rehearsal.batches import Batch
from voxlint.source.running.origins import own_location

VOLUMES, PICTURES = (".nii", ".nii.gz", ".nrrd", ".mha", ".mhd"), (".png", ".tif", ".tiff", ".bmp", ".jpg", ".jpeg")
MOST_WRITES = 64
# The functions that write an image, each with the position of the path among its arguments.
_WRITERS = {
    "nibabel.filebasedimages:FileBasedImage.to_filename": 1,
    "SimpleITK:WriteImage": 1,
    "itk.support.extras:imwrite": 1,
    "nrrd:write": 0,
    "PIL.Image:Image.save": 1,
    "cv2:imwrite": 0,
}
_PLOTS = ("matplotlib", "tensorboard", "torchvision", "wandb")


class Case(NamedTuple):
    """The files of one item that a network was given."""

    scan: str
    label: str | None  # where that is what the network has answered


class Prediction(NamedTuple):
    """What a network has answered for one batch in evaluation."""

    cases: Sequence[Case]
    space: tuple[int, ...]  # the size that the pipeline gives the scans
    channels: int
    is_empty: bool


class Write(NamedTuple):
    path: str
    location: str
    predictions: Sequence[Prediction]  # of its pass so far, the latest last


class Saved:
    def __init__(self, patches: Patches) -> None:
        self.writes: list[Write] = []
        self._opened: list[str] | None = None  # while a batch is read
        self._predictions: list[Prediction] = []
        self._batch: Batch | None = None
        listen(["open"], self._note_open)
        patches.around_import("SimpleITK:ReadImage", self._read)
        for target, position in _WRITERS.items():
            patches.around_import(target, partial(self._write, position))

    def files_read_by(self, read: Callable[[], object], is_outermost: bool = True) -> tuple[object, list[str]]:
        """What ``read`` gives, and the images that it has opened."""
        if not is_outermost:
            return read(), []
        self._opened = opened = list[str]()
        try:
            made = read()
        finally:
            self._opened = None
        written = {write.path for write in self.writes}
        return made, [path for path in dict.fromkeys(opened) if path not in written]

    def predicted(self, batch: Batch | None, aim: Aim | None, trains: bool) -> None:
        """Take note of an answer. Only right ones on real batches, outside training, can be held against a scan."""
        if batch is self._batch:
            return
        this, earlier, self._batch = batch and batch.of, self._batch and self._batch.of, batch
        if this is not earlier:
            self._predictions = []
        if (
            trains
            or not (batch and aim and aim.target.space and aim.target.holds_classes)
            or (this and not this.is_first)
        ):
            self._predictions = []
            return
        target = aim.target
        is_empty = not all(held - ({0} if target.channels > 1 else set()) for held in target.classes)
        self._predictions = [
            *self._predictions,
            Prediction(_cases(batch, aim), target.space, target.channels, is_empty),
        ]

    def _note_open(self, _: str, arguments: tuple[Any, ...]) -> None:
        if not arguments[2] & WRITE_FLAGS:
            self._note_read(arguments[0])

    def _note_read(self, path: object) -> None:
        if self._opened is not None and _is_image(path):
            self._opened.append(os.path.abspath(str(path)))

    def _read(self, original: Callable[..., object], *args: object, **kwargs: object) -> object:
        self._note_read(args[0] if args else None)
        return original(*args, **kwargs)

    def _write(self, position: int, original: Callable[..., object], *args: Any, **kwargs: Any) -> object:
        result, path = original(*args, **kwargs), args[position] if len(args) > position else None
        if _is_image(path) and self._predictions and len(self.writes) < MOST_WRITES and not _is_plotting():
            self.writes.append(Write(os.path.abspath(str(path)), own_location(), self._predictions))
            if self._batch and self._batch.of:
                self._batch.of.saves = True
        return result


def _is_image(path: object) -> bool:
    return isinstance(path, str | os.PathLike) and str(path).lower().endswith(VOLUMES + PICTURES)


def _is_plotting() -> bool:
    frame: Any = sys._getframe()
    while frame and not str(frame.f_globals.get("__name__")).startswith(_PLOTS):
        frame = frame.f_back
    return frame is not None


def _cases(batch: Batch, aim: Aim) -> list[Case]:
    """By the entries' metadata, or else by the files that were opened for the batch."""
    count, image = len(aim.target.voxels), _files(batch, aim.image_key)
    labels = _files(batch, aim.target.key) if aim.is_label else []
    if len(image) == count:
        return [Case(scan, label) for scan, label in zip(image, labels if len(labels) == count else [None] * count)]
    if batch.files and len(batch.files) % count == 0:
        return [Case(scan, None) for scan in batch.files[:: len(batch.files) // count]]
    return []


def _files(batch: Batch, key: object) -> list[str]:
    entry = batch.entries[key]
    names = entry.meta.get("filename_or_obj") if isinstance(entry, MetaTensor) else None
    names = [names] if isinstance(names, str) else names if isinstance(names, list | tuple) else []
    return [os.path.abspath(name) for name in names if isinstance(name, str)]
