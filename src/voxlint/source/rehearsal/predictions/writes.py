"""Watches which scans a program reads, and which images it writes after a prediction."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from monai.data import MetaTensor
from monai.transforms import Compose

from voxlint.runtime.audit import listen
from voxlint.runtime.errors import is_installed
from voxlint.runtime.guard import WRITE_FLAGS
from voxlint.runtime.patches import Patches
from voxlint.source.rehearsal.answers import Aim
from voxlint.source.rehearsal.batches import Batch, Reading
from voxlint.source.rehearsal.predictions.images import ARRAYS, PICTURES, VOLUMES
from voxlint.source.rehearsal.predictions.inverses import FailedInverse, Inverses
from voxlint.source.running.origins import own_location

MOST_WRITES = 64
MOST_READ_BY_HAND = 16  # files that one prediction may have come from
_NATIVE_READERS = ("SimpleITK:ImageFileReader.Execute", "itk.support.extras:imread", "cv2:imread")
# The functions that write an image, each with the position and the name of the path among its arguments.
_WRITERS = {
    "nibabel.filebasedimages:FileBasedImage.to_filename": (1, "filename"),
    "SimpleITK:ImageFileWriter.Execute": (0, "self"),
    "itk.support.extras:imwrite": (1, "filename"),
    "nrrd:write": (0, "file"),
    "PIL.Image:Image.save": (1, "fp"),
    "cv2:imwrite": (0, "filename"),
    "tifffile:imwrite": (0, "file"),
    "numpy:save": (0, "file"),
    "numpy:savez": (0, "file"),
    "numpy:savez_compressed": (0, "file"),
}
_PLOTS = ("matplotlib", "tensorboard", "torchvision", "wandb")


class Case(NamedTuple):
    """The files of one item that a network was given."""

    scan: str
    label: str | None  # where that is what the network has answered


class Prediction(NamedTuple):
    """What a network has answered for one batch in evaluation."""

    cases: Sequence[Case]  # one for each item; or, for a scan that was read by hand, each file that it may be
    items: int
    space: tuple[int, ...]  # the size that the pipeline gives the scans
    channels: int
    is_empty: bool
    reading: Reading
    image_key: object
    has_loader: bool
    affines: Mapping[str, np.ndarray]  # of the network's input, by its scan


class Write(NamedTuple):
    path: str
    location: str
    predictions: Sequence[Prediction]  # of its pass so far, the latest last
    failed_inverse: FailedInverse | None  # since the latest prediction
    is_inverted: bool  # by an inverse that has done its work since then


class Writes:
    def __init__(self, patches: Patches) -> None:
        self.all: list[Write] = []
        self.pipelines: list[Compose] = []  # that the program has called itself, in order to predict
        self.inverses = Inverses(patches)
        self._reading: Reading | None = None  # while a batch is made
        self._by_hand: list[str] = []  # the images that were last opened outside a loader
        self._has_answered = False  # since then
        self._predictions: list[Prediction] = []
        self._batch: Batch | None = None
        listen(["open"], self._note_open)
        for target in _NATIVE_READERS:
            patches.around_import(target, self._read)
        for target, argument in _WRITERS.items():
            patches.around_import(target, partial(self._write, *argument))

    def watch(self, read: Callable[[], object]) -> tuple[object, Reading]:
        """What ``read`` gives, and how it has made that."""
        self._reading = reading = Reading()
        try:
            return read(), reading
        finally:
            self._reading = None

    def note_pipeline(self, pipeline: Compose, sample: object) -> None:
        if self._reading and self._reading.pipeline is None:
            self._reading.pipeline = pipeline
            self._reading.sample = dict(sample) if isinstance(sample, dict) else sample

    def note_read_by_hand(self, path: str) -> None:
        if path in self._by_hand:
            return
        if self._has_answered:
            self._by_hand, self._has_answered = [], False
        if len(self._by_hand) < MOST_READ_BY_HAND:
            self._by_hand.append(path)

    @property
    def read_by_hand(self) -> Sequence[str]:
        return tuple(self._by_hand)

    @property
    def latest_prediction(self) -> Prediction | None:
        return self._predictions[-1] if self._predictions else None

    def predicted(self, batch: Batch | None, aim: Aim | None, trains: bool) -> None:
        """Take note of an answer. Only right ones on real batches, outside training, can be held against a scan."""
        self._has_answered = True
        if batch is self._batch:
            return
        this, earlier = (each.of if each else None for each in (batch, self._batch))
        self._batch = batch
        self.inverses.forget()
        is_right = not trains and (this is None or this.is_first)
        if not (is_right and batch and aim and aim.target.space and aim.target.holds_classes):
            self._predictions = []
            return
        kept, latest = self._predictions if this is earlier else [], _prediction(batch, aim)
        if batch.whole is not None and kept and kept[-1].cases == latest.cases:  # another window or slice
            kept, latest = kept[:-1], latest._replace(is_empty=latest.is_empty and kept[-1].is_empty)
        self._predictions = [*kept, latest]
        pipeline = batch.reading.pipeline
        if this is None and pipeline is not None and pipeline not in self.pipelines:
            self.pipelines.append(pipeline)

    def _note_open(self, _: str, arguments: tuple[Any, ...]) -> None:
        if not arguments[2] & WRITE_FLAGS:
            self._note_read(arguments[0])

    def _note_read(self, given: object) -> None:
        path = _image_path(given)
        if path is None or is_installed(path) or any(write.path == path for write in self.all):
            return
        if self._reading is None:
            self.note_read_by_hand(path)
        elif path not in self._reading.files:
            self._reading.files.append(path)

    def _read(self, original: Callable[..., object], *args: object, **kwargs: object) -> object:
        self._note_read(_named_file(args[0]) if args else None)
        return original(*args, **kwargs)

    def _write(self, position: int, name: str, original: Callable[..., object], *args: Any, **kwargs: Any) -> object:
        result = original(*args, **kwargs)
        if not self._predictions or len(self.all) >= MOST_WRITES or _is_plotting():
            return result
        path = _written_path(_named_file(args[position] if len(args) > position else kwargs.get(name)))
        if path and not (self._reading and self._reading.files and path.endswith(ARRAYS)):  # a data set's cache
            inverses = self.inverses
            self.all.append(Write(path, own_location(), self._predictions, inverses.failed, inverses.has_worked))
            if self._batch and self._batch.of:
                self._batch.of.saves = True
        return result


def _named_file(given: Any) -> object:
    """The path that one of SimpleITK's readers or writers holds, or that an open file has; or else ``given``."""
    if hasattr(given, "GetFileName"):
        return given.GetFileName()
    return given if isinstance(given, str | os.PathLike) else getattr(given, "name", None)


def _image_path(given: object) -> str | None:
    if isinstance(given, str | os.PathLike) and str(given).lower().endswith(VOLUMES + PICTURES + ARRAYS):
        return os.path.abspath(str(given))
    return None


def _written_path(given: object) -> str | None:
    """NumPy adds its suffix to a name that lacks it."""
    names = (f"{given}{suffix}" for suffix in ("", *ARRAYS))
    return next((path for name in names if (path := _image_path(name)) and os.path.isfile(path)), None)


def _is_plotting() -> bool:
    frame: Any = sys._getframe()
    while frame and not str(frame.f_globals.get("__name__")).startswith(_PLOTS):
        frame = frame.f_back
    return frame is not None


def _prediction(batch: Batch, aim: Aim) -> Prediction:
    target = aim.target
    background = {0} if target.channels > 1 else set()
    return Prediction(
        _cases(batch, aim),
        items=len(target.voxels) if batch.whole is None else 1,
        space=target.space if batch.whole is None else tuple(batch.whole.shape[2:]),
        channels=target.channels,
        is_empty=not all(held - background for held in target.classes),
        reading=batch.reading,
        image_key=aim.image_key,
        has_loader=batch.of is not None,
        affines=_affines(batch, aim.image_key),
    )


def _affines(batch: Batch, key: object) -> dict[str, np.ndarray]:
    entry = batch.entries[key]
    if not isinstance(entry, MetaTensor) or entry.affine.shape[-2:] != (4, 4):
        return {}
    return dict(zip(_files(batch, key), entry.affine.reshape(-1, 4, 4).numpy().copy()))


def _cases(batch: Batch, aim: Aim) -> list[Case]:
    """By the entries' metadata, or else by the files that were opened for the batch."""
    opened = batch.reading.files
    if batch.whole is not None:
        return [Case(scan, None) for scan in opened]
    count, image = len(aim.target.voxels), _files(batch, aim.image_key)
    labels = _files(batch, aim.target.key) if aim.is_label else []
    if len(image) == count:
        return [Case(scan, label) for scan, label in zip(image, labels if len(labels) == count else [None] * count)]
    if opened and len(opened) % count == 0:
        return [Case(scan, None) for scan in opened[:: len(opened) // count]]
    return []


def _files(batch: Batch, key: object) -> list[str]:
    entry = batch.entries[key]
    names = entry.meta.get("filename_or_obj") if isinstance(entry, MetaTensor) else None
    if isinstance(names, str):
        names = [names]
    if not isinstance(names, list | tuple):
        return []
    return [os.path.abspath(name) for name in names if isinstance(name, str)]
