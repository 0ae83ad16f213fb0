"""Draws a label over its image."""

from __future__ import annotations

import io
import os
from collections.abc import Hashable, Mapping, Sequence
from colorsys import hsv_to_rgb
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image, ImageDraw

from voxlint.model.size import show
from voxlint.replay.lettering import write
from voxlint.report.formats import suffix

_SIDE = 240
_MARGIN = 12
_LINE = 16
_FIRST_COLOURS = ((255, 96, 0), (0, 190, 255), (0, 210, 130), (240, 228, 66), (230, 90, 220), (110, 110, 255))
_LEGEND_ENTRY = 52
_MOST_IN_LEGEND = 120
_QUIET = "#c3cad4"


class Panel(NamedTuple):
    title: str
    caption: list[str]
    picture: Image.Image | None
    shows_label: bool = False
    classes: tuple[int, ...] = ()  # in the picture


class Preview:
    """A row of panels per label. It displays in notebooks, and ``image`` is the whole as a Pillow image."""

    def __init__(self, title: str, rows: Sequence[Sequence[Panel]]) -> None:
        self.title = title
        self.rows = rows
        self.image = _sheet(title, rows)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write a PNG file. Unlike a saved report, it shows voxels."""
        suffix(path, (".png",))
        self.image.save(path)
        return Path(path)

    def _repr_png_(self) -> bytes:
        encoded = io.BytesIO()
        self.image.save(encoded, "PNG")
        return encoded.getvalue()

    def __repr__(self) -> str:
        return f"<Preview of {self.title}: display it in a notebook, or save('preview.png')>"


def panel(
    title: str, item: Mapping[Hashable, Any], image_key: Hashable, label_key: Hashable, transposed: bool
) -> Panel:
    """The slice with the most classes, then the most label. A label of another size is stretched over the image."""
    caption = [f"{key}: {show(tuple(item[key].shape))}" for key in (image_key, label_key) if key in item]
    if label_key is not None and label_key not in item:
        caption.append(f"{label_key}: absent")
    values = [item[key] for key in (image_key, label_key) if key in item]
    if not values or any(0 in value.shape for value in values):
        return Panel(title, [*caption, "nothing to show"], None)

    first = _channel_first(values[0])
    image = first if image_key in item else np.zeros((1, *first.shape[1:]), np.uint8)
    label = np.zeros(image.shape[1:], bool)
    if label_key in item:
        label = _classes(_channel_first(item[label_key], image.shape[1:]) if image_key in item else first)
        if label.shape != image.shape[1:]:
            caption.append("sizes differ: label stretched to fit")
    shown = bool(label.any())
    axis = 2 if min(image.shape[1:]) > 1 or image.ndim < 4 else int(np.argmin(image.shape[1:]))
    position = 0.5
    if label.ndim == 3:
        index = fullest_slice(label, axis)
        position, label = (index + 0.5) / label.shape[axis], label.take(index, axis)
    remarks = ["empty label"] if label_key in item and not shown else []
    if image.ndim == 4:
        index = int(position * image.shape[axis + 1])
        image = np.moveaxis(image, axis + 1, 0)[index]
        remarks.append(f"slice {index} on axis {axis}")
    spacing = [each for n, each in enumerate(_spacing(values[0])) if n != axis]
    if transposed:
        image, label, spacing = image.swapaxes(1, 2), label.T, spacing[::-1]
    classes = tuple(int(value) for value in np.unique(label) if value)
    return Panel(title, [*caption, ", ".join(remarks)], _blend(image, label, spacing), shown, classes)


def fullest_slice(label: np.ndarray, axis: int) -> int:
    labelled = (plane[plane != 0] for plane in np.moveaxis(label, axis, 0))
    amounts = [(len(np.unique(values)), len(values)) for values in labelled]
    most = max(amounts)
    fullest = [index for index, amount in enumerate(amounts) if amount == most]
    return fullest[len(fullest) // 2]


def colour_of(value: int) -> tuple[int, ...]:
    """The colour of a class, the same in every panel. Steps of the golden angle keep neighbouring classes far apart."""
    if 0 < value <= len(_FIRST_COLOURS):
        return _FIRST_COLOURS[value - 1]
    parts = hsv_to_rgb(value * 0.381966 % 1, (1, 0.7)[value % 2], (0.7, 1, 0.85)[value % 3])
    return tuple(round(255 * part) for part in parts)


def _spacing(value: object) -> list[float]:
    found = [float(each) for each in getattr(value, "pixdim", ())]
    return [*found, 1.0, 1.0, 1.0][:3] if all(0 < each < np.inf for each in found) else [1.0] * 3


def _channel_first(value: Any, grid: tuple[int, ...] = ()) -> np.ndarray:
    """The array as (channel, x, y) or (channel, x, y, z), whatever step was or was not there to arrange that."""
    meta = getattr(value, "meta", {})
    if isinstance(value, torch.Tensor):
        value = (value.float() if value.dtype == torch.bfloat16 else value).detach().cpu().numpy()
    array = np.abs(value) if np.iscomplexobj(value) else np.asarray(value)
    loaded = tuple(int(size) for size in meta.get("spatial_shape", ()))
    if array.ndim == 2 or array.shape in (grid, loaded):
        array = array[None]
    elif array.shape[1:] not in (grid, loaded):
        first, last = array.shape[0], array.shape[-1]
        if array.shape[:-1] in (grid, loaded) or (last <= 4 < first and (array.ndim == 3 or not loaded)):
            array = np.moveaxis(array, -1, 0)
        elif array.ndim == 3 and first > 4 and len(grid or loaded) != 2:
            array = array[None]
    while array.ndim > 4:  # a time axis, or a second channel axis
        array = array[0] if array.shape[1] == 1 else array[..., 0]
    return array


def _classes(label: np.ndarray) -> np.ndarray:
    """A map whose background is 0, from class numbers, one-hot channels, overlapping regions or colours."""
    if len(label) == 1:
        return label[0] if label.dtype.kind != "f" else np.rint(np.nan_to_num(label[0], posinf=0, neginf=0))
    has_background = bool((label.sum(0) > 0.5).all())
    classes = np.zeros(label.shape[1:], np.int16)
    for number in range(has_background, len(label)):
        if not has_background or not (label[number] > 0.5).all():  # a full channel is a picture's alpha
            classes[label[number] > 0.5] = number + (not has_background)
    return classes


def _blend(image: np.ndarray, label: np.ndarray, spacing: Sequence[float]) -> Image.Image:
    """The picture of a slice under its label. Three channels are shown as colour, and of any other number the first."""
    extent = np.array(image.shape[1:]) * spacing
    height, width = np.maximum(np.rint(extent * _SIDE / extent.max()), 8).astype(int)

    def stretched(plane: np.ndarray) -> np.ndarray:
        rows, columns = (
            ((np.arange(new) + 0.5) * old / new).astype(int) for new, old in zip((height, width), plane.shape)
        )
        return plane[np.ix_(rows, columns)]

    planes = image if len(image) == 3 else [image[0]] * 3
    pixels = np.stack([stretched(plane) for plane in planes], -1).astype(float)
    finite = pixels[np.isfinite(pixels)]
    low, high = np.percentile(finite, (0.5, 99.5)) if finite.size else (0.0, 0.0)
    if low == high and finite.size:
        low, high = finite.min(), finite.max()
    pixels = 235 * np.clip(np.nan_to_num((pixels - low) / (high - low or 1)), 0, 1)

    label = stretched(label).astype(np.int64)
    padded = np.pad(label, 2)
    neighbours = (padded[4:, 2:-2], padded[:-4, 2:-2], padded[2:-2, 4:], padded[2:-2, :-4])
    outline = np.any([other != label for other in neighbours], axis=0)
    opacity = np.where(label != 0, np.where(outline, 1.0, 0.25), 0.0)[..., None]
    values, places = np.unique(label, return_inverse=True)
    colours = np.array([colour_of(value) for value in values.tolist()])[places.reshape(label.shape)]
    return Image.fromarray((pixels * (1 - opacity) + colours * opacity).astype(np.uint8))


def _sheet(title: str, rows: Sequence[Sequence[Panel]]) -> Image.Image:
    drawn = [_row(title, panels, _MARGIN + (_SIDE + _MARGIN) * max(map(len, rows))) for panels in rows]
    return Image.fromarray(np.concatenate([np.asarray(row) for row in drawn]))


def _row(title: str, panels: Sequence[Panel], width: int) -> Image.Image:
    """The panels side by side, over a legend of their classes."""
    classes = sorted({value for each in panels for value in each.classes})
    entries = ["class", *classes[:_MOST_IN_LEGEND]] if classes else []
    if len(classes) > _MOST_IN_LEGEND:
        entries.append("...")
    per_line = (width - 2 * _MARGIN) // _LEGEND_ENTRY
    top = _MARGIN + _LINE + 4
    legend = top + _SIDE + 8 + _LINE * max(len(each.caption) for each in panels)
    row = Image.new("RGB", (width, legend + _LINE * -(-len(entries) // per_line) + _MARGIN), "#20242b")
    draw = ImageDraw.Draw(row)
    for column, each in enumerate(panels):
        x = _MARGIN + column * (_SIDE + _MARGIN)
        write(draw, (x, _MARGIN), each.title if column else f"{title}, {each.title}", "white", _SIDE)
        if each.picture is not None:
            row.paste(each.picture, (x + (_SIDE - each.picture.width) // 2, top + (_SIDE - each.picture.height) // 2))
        for number, line in enumerate(each.caption):
            write(draw, (x, top + _SIDE + 4 + number * _LINE), line, _QUIET, _SIDE)
    for number, entry in enumerate(entries):
        x, y = _MARGIN + number % per_line * _LEGEND_ENTRY, legend + number // per_line * _LINE
        if isinstance(entry, int):
            draw.rectangle((x, y + 3, x + 10, y + 13), colour_of(entry))
            x += 14
        write(draw, (x, y), str(entry), _QUIET, _LEGEND_ENTRY - 14)
    return row
