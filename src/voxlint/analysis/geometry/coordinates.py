"""Follows the boxes and points of a case as numbers, beside the image that they mark."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator
from contextlib import suppress
from itertools import product
from typing import Literal

import numpy as np
from monai.data.box_utils import CornerCornerModeTypeA, convert_box_to_standard_mode, get_boxmode

from voxlint.engine.context import Context
from voxlint.engine.plan import PlanStep
from voxlint.engine.state import State
from voxlint.engine.traits import Trait
from voxlint.model import affine as maps
from voxlint.model.affine import IDENTITY, Affine
from voxlint.model.event import Event
from voxlint.model.names import KeyRoles, words
from voxlint.model.observations import StaleCoordinates, StrayCoordinates
from voxlint.model.value import UNKNOWN, Value
from voxlint.runtime.structure import array_kind, as_numpy

CoordinateUse = Literal["keeps", "formats", "to voxels", "to world", "takes voxels", "remakes"]
Frame = Literal["given", "voxels", "world", "unknown"]

_USES: dict[CoordinateUse, str] = {
    "keeps": "StandardizeEmptyBoxd",
    "formats": "ConvertBoxModed ConvertBoxToStandardModed",
    "to voxels": "AffineBoxToImageCoordinated ApplyTransformToPointsd TransformPointsWorldToImaged",
    "to world": "AffineBoxToWorldCoordinated TransformPointsImageToWorldd",
    "takes voxels": "ClipBoxToImaged BoxToMaskd RandCropBoxByPosNegLabeld FlipBoxd RandFlipBoxd ZoomBoxd RandZoomBoxd "
    "RotateBox90d RandRotateBox90d",
    "remakes": "MaskToBoxd",
}
_USE_OF = {name: use for use, names in _USES.items() for name in names.split()}
_OTHER_HAND = maps.scaling((-1.0, -1.0, 1.0))  # between LPS and RAS


def coordinate_events(keys: Collection[Hashable] | None, context: Context, end: State) -> Iterator[Event]:
    for key, value in end.values.items():
        if _holds_coordinates(context.plan.roles, key, value) and (not keys or key in keys):
            yield from _CoordinateFollower(context, key).events(end)


def _holds_coordinates(roles: KeyRoles, key: Hashable, value: Value) -> bool:
    """Whether the key holds boxes or points, unlike a mask of boxes or a heat map of points."""
    return roles.stated(key) in ("boxes", "points") and (not value.is_image or value.usual_shape[-1] <= 6)


class _CoordinateFollower:
    def __init__(self, context: Context, key: Hashable) -> None:
        self.context, self.key, self.is_box = context, key, context.plan.roles.stated(key) == "boxes"
        self.numbers = None if context.scope.no_sample else _numbers(context.sample.get(key))
        self.frame: Frame = "given"
        self.is_standard = not self.is_box  # boxes are known to be two corners
        self.moves: list[PlanStep] = []  # of the image, that the numbers have missed

    def events(self, end: State) -> Iterator[Event]:
        for state in reversed(list(end.trail())):
            if state.step is not None and state.previous and self.key in state.previous.values:
                yield from self._step(self.context.plan.steps[state.step], state.previous, state)
        if end.values[self.key] is UNKNOWN and self.frame != "voxels":
            return
        image = _image_in(self.context.plan.roles, end, None)
        if self.moves and self.frame != "world":
            yield self._stale(self.frame == "voxels" or self._seems_in_voxels(image))
        elif self.frame == "given" and (fits := self._fits(image)) is not None and "voxels" not in fits:
            # A detector needs voxels; points may be meant to stay in the world.
            is_sure = self.is_standard and (self.is_box or not fits)
            yield Event(StrayCoordinates("voxels", _hint(fits)), "warning" if is_sure else "note", None, (self.key,))

    def _step(self, step: PlanStep, before: State, after: State) -> Iterator[Event]:
        use = _use_of(step, self.key)
        if use is None:
            if step.spatial and self.key not in after.writes and _moves_an_image(before, after):
                self.moves.append(step)
            elif _may_convert(step, self.key in after.reads or self.key in after.writes):
                self.frame, self.numbers, self.moves = "unknown", None, []
            return
        if use == "formats":
            self._format(step.original.converter)
        if use in ("keeps", "formats"):
            return
        self.is_standard = True
        if self.moves and self.frame != "world" and use in ("takes voxels", "to world"):
            yield self._stale(self.frame != "unknown")
        elif self.frame == "given" and use != "remakes":
            yield from self._strays(step, use, _image_in(self.context.plan.roles, before, _reference(step)))
        self.frame, self.numbers, self.moves = "world" if use == "to world" else "voxels", None, []

    def _format(self, converter: object) -> None:
        given = getattr(converter, "src_mode", None) or getattr(converter, "mode", None)
        wanted = getattr(converter, "dst_mode", None)
        numbers, self.numbers, self.is_standard = self.numbers, None, True
        with suppress(ValueError, TypeError):  # on which the step itself raises
            if numbers is not None and isinstance(get_boxmode(wanted), CornerCornerModeTypeA):
                self.numbers = np.asarray(convert_box_to_standard_mode(numbers, given))

    def _seems_in_voxels(self, image: Value) -> bool:
        """Whether the numbers look like voxel indices.

        Near an origin of 0, voxel indices are bound to pass for world coordinates too, so that says nothing.
        """
        fits = self._fits(image) or set()
        if "voxels" not in fits or not {"world", "mm", "physical"}.isdisjoint(words(self.key)):
            return False
        return self.is_box or len(fits) == 1 or not (image.source and any(image.source.header.affine[3::4]))

    def _stale(self, in_voxels: bool) -> Event:
        step = next((step for step in self.moves if step.random), self.moves[0])
        return Event(StaleCoordinates(), "warning" if in_voxels or step.random else "note", step.index, (self.key,))

    def _strays(self, step: PlanStep, use: CoordinateUse, image: Value) -> Iterator[Event]:
        if self.numbers is None or (fits := self._fits(image, relative=False)) is None:
            return
        flips = getattr(getattr(step.original, "converter", step.original), "affine_lps_to_ras", False)
        taken = "voxels" if use != "to voxels" else "mirrored" if flips else "world"
        rank = len(image.spatial)
        if self.is_box and (self.numbers[:, rank:] < self.numbers[:, :rank]).any():
            yield Event(StrayCoordinates("corners", ""), "warning", step.index, (self.key,))
        elif taken not in fits:
            yield Event(StrayCoordinates(taken, _hint(fits)), "warning", step.index, (self.key,))

    def _fits(self, image: Value, relative: bool = True) -> set[str] | None:
        """The frames in which any of them lies on the image's file. ``None`` where that cannot be told.

        Numbers up to 1 may be ``relative`` to the image's size.
        """
        source, numbers = image.source, self.numbers
        if source is None or numbers is None or image.channel is None or len(source.size) not in (2, 3):
            return None
        rank = len(source.size)
        if numbers.shape[1] != rank * (1 + self.is_box) or (relative and np.abs(numbers).max() <= 1):
            return None
        frames: dict[str, Affine | None] = {"voxels": IDENTITY}
        to_grid = maps.inverse(maps.flattened(image.grid.affine, rank))
        if to_grid is None or image.grid.place is None:
            return None
        if source.header.located or not relative:
            frames["world"] = maps.compose(image.grid.place, to_grid)
            frames["mirrored"] = maps.compose(maps.compose(image.grid.place, to_grid), _OTHER_HAND)
        ends = numbers.reshape(len(numbers), -1, rank)[:, : 1 + self.is_standard]
        return {name for name, to_file in frames.items() if to_file and _touches(ends, to_file, source.size)}


def _touches(ends: np.ndarray, to_file: Affine, size: tuple[int, ...]) -> bool:
    rank, matrix = len(size), maps.to_matrix(to_file)
    placed = ends @ matrix[:rank, :rank].T + matrix[:rank, 3]
    return bool(((placed.max(axis=1) > -1) & (placed.min(axis=1) <= size)).all(axis=1).any())


def _hint(fits: set[str]) -> str:
    return next((frame for frame in ("world", "mirrored", "voxels") if frame in fits), "")


def _numbers(held: object) -> np.ndarray | None:
    """The coordinates as an array, with one row for each box or point."""
    with suppress(ValueError, TypeError):
        numbers = np.array(as_numpy(held) if array_kind(held) else held, dtype=np.float32)
        if numbers.ndim and numbers.size and np.isfinite(numbers).all():
            return numbers.reshape(-1, numbers.shape[-1])
    return None


def _use_of(step: PlanStep, key: Hashable) -> CoordinateUse | None:
    use = _USE_OF.get(step.name) if type(step.original).__module__.startswith("monai.") else None
    if use is None:
        return None
    keys = getattr(step.original, "box_keys", step.keys)
    if key not in (keys if isinstance(keys, tuple | list) else (keys,)):
        return "keeps" if use != "takes voxels" or not hasattr(step.original, "image_keys") else "remakes"
    converter = getattr(step.original, "converter", None)
    if getattr(converter, "affine", None) is not None:
        return None  # a matrix of the user's own
    return "to world" if getattr(converter, "invert_affine", True) is False else use


def _reference(step: PlanStep) -> Hashable:
    for name in ("box_ref_image_keys", "refer_keys", "image_keys"):
        if keys := getattr(step.original, name, None):
            return keys[0] if isinstance(keys, tuple | list) else keys
    return None


def _image_in(roles: KeyRoles, state: State, key: Hashable) -> Value:
    """The image that the coordinates refer to. Without a key, the image is told only where all have one size."""
    if key is not None:
        return state.values.get(key, UNKNOWN)
    images = [
        value for name, value in state.values.items() if value.is_image and not _holds_coordinates(roles, name, value)
    ]
    return images[0] if len({value.source.size for value in images if value.source}) == 1 else UNKNOWN


def _moves_an_image(before: State, after: State) -> bool:
    """Whether the step moves an image by a voxel or more. A border at the far end moves nothing."""
    for key in after.writes:
        old, new = before.values.get(key, UNKNOWN), after.values.get(key, UNKNOWN)
        if not (old.is_array and new.is_array) or old.grid == new.grid:
            continue
        if (
            (old.grid.draws, old.grid.warps) != (new.grid.draws, new.grid.warps)
            or not old.grid.place
            or not new.grid.place
        ):
            return True
        for corner in product(*[(0, size) for size in new.grid.usual[:3]]):
            if np.abs(np.subtract(maps.apply(old.grid.place, corner), maps.apply(new.grid.place, corner))).max() > 0.99:
                return True
    return False


def _may_convert(step: PlanStep, touches: bool) -> bool:
    return step.rule is None or (touches and not (step.has(Trait.CONVERTS) or step.has(Trait.SELECTS_KEYS)))
