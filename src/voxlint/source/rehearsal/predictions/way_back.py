"""Finds the lines that bring a pipeline's prediction back onto its scan, by running them on a real case."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import torch
from monai import transforms
from monai.data import MetaTensor, decollate_batch, list_data_collate

from voxlint.engine.plan import flatten
from voxlint.runtime.errors import call_out, theirs_suppressed
from voxlint.source.rehearsal.answers import bright_level
from voxlint.source.rehearsal.batches import copied, like
from voxlint.source.rehearsal.predictions.images import PICTURES, Image, read
from voxlint.source.rehearsal.predictions.placement import misplacement
from voxlint.source.rehearsal.predictions.writes import Prediction

_CONVERSIONS = ("ToTensor", "ToNumpy", "EnsureType")


class _Case(NamedTuple):
    """A real case, made without the conversions that lose its history."""

    pipeline: transforms.Compose
    dropped: list[str]
    item: Any


class WayBack(NamedTuple):
    lines: list[str]
    saved: Image  # by them, for the batch's first case


def way_back(prediction: Prediction, name: str) -> WayBack | None:
    """Lines that a trial has shown to save the prediction on its scan. ``name`` is that of the pipeline."""
    scan = read(prediction.cases[0].scan) if prediction.cases else None
    if prediction.reading.pipeline is None or scan is None:
        return None
    case = None
    with theirs_suppressed():
        case = _case(prediction)
    if case is None:
        return None
    if not name.isidentifier() or name == type(prediction.reading.pipeline).__name__:  # no variable is known
        name = "pipeline"
    for lines in _candidates(prediction, case, name):
        saved = _saved_by(lines, prediction, case, name)
        if saved and misplacement(saved, scan, None, prediction._replace(is_empty=False)) is None:
            return WayBack([*(f"# with no {step} in {name}" for step in case.dropped), *lines], saved)
    return None


def _image(item: Any, prediction: Prediction) -> Any:
    return item.get(prediction.image_key) if isinstance(item, Mapping) else item


def _case(prediction: Prediction) -> _Case:
    def history(item: object) -> list[object] | None:
        image = _image(item, prediction)
        return [record.get("id") for record in image.applied_operations] if isinstance(image, MetaTensor) else None

    kept, dropped, item = [], [], prediction.reading.sample
    for step in flatten(prediction.reading.pipeline):
        made = call_out(transforms.apply_transform, step, copied(item))
        before, after = history(item), history(made)
        is_lost = before is not None and (after is None or after[: len(before)] != before)
        if is_lost and type(step).__name__.startswith(_CONVERSIONS):
            dropped.append(type(step).__name__)
        else:
            kept.append(step)
            item = made
    return _Case(transforms.Compose(kept), dropped, item)


def _candidates(prediction: Prediction, case: _Case, name: str) -> Iterator[list[str]]:
    """By the pipeline's own inverse, or else by the affine. ``output`` is what the network gives for ``batch``."""
    discrete = ".argmax(0, keepdim=True)  # or > 0" if prediction.channels > 1 else " > 0"
    key = repr(prediction.image_key).replace("'", '"')
    suffix = ', output_ext=".png"' if prediction.cases[0].scan.lower().endswith(PICTURES) else ""
    save = f'    SaveImage(folder{suffix}, output_dtype="uint8", resample=False)(mask)'
    if isinstance(case.item, Mapping) and prediction.has_loader:
        yield [
            f'undo = Invertd("pred", {name}, {key}, nearest_interp=False)',
            'for item in decollate_batch({**batch, "pred": output}):',
            f'    mask = undo(item)["pred"]{discrete}',
            save,
        ]
    elif isinstance(case.item, Mapping):
        yield [
            f'undo = Invertd("pred", {name}, {key}, nearest_interp=False)',
            f'mask = undo({{**item, "pred": output[0]}})["pred"]{discrete}',
            save.strip(),
        ]
    else:
        yield [
            "for prediction in output:",
            f"    mask = Invert({name}, nearest_interp=False)(prediction){discrete}",
            save,
        ]
    yield [
        "for prediction in output:",
        '    scan = LoadImage(ensure_channel_first=True)(prediction.meta["filename_or_obj"])',
        f"    mask = prediction{discrete}",
        '    mask = ResampleToMatch(mode="nearest", padding_mode="zeros")(mask, scan)',
        save,
    ]


def _saved_by(lines: list[str], prediction: Prediction, case: _Case, name: str) -> Image | None:
    """What the lines save, where the network finds the scan's bright parts."""
    with TemporaryDirectory() as folder, theirs_suppressed():
        batch = call_out(list_data_collate, [copied(case.item)])
        image = _image(batch if prediction.has_loader else copied(case.item, lambda entry: entry[None]), prediction)
        if not isinstance(image, torch.Tensor):
            return None
        voxels = image.as_subclass(torch.Tensor)
        logits = (voxels[:, :1] > bright_level(voxels)) * 2.0 - 1
        if prediction.channels > 1:
            logits = torch.cat([-logits, logits], 1)
        names = {**vars(transforms), "SaveImage": partial(transforms.SaveImage, print_log=False)}
        names.update(decollate_batch=decollate_batch, folder=folder, batch=batch, item=copied(case.item))
        call_out(exec, "\n".join(lines), {**names, "output": like(logits, image), name: case.pipeline})
        return next((read(str(path)) for path in Path(folder).rglob("*") if path.is_file()), None)
    return None
