"""What an event can say of the values of an image or a label."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from voxlint.model.observations import Keys, Observation

Classes = tuple[float, ...]


def shown(classes: Sequence[float]) -> str:
    """The classes as text, with enough digits to tell 0.9999999 from 1."""
    texts = [f"{value:.9g}" if 0 < abs(value - round(value, 0)) < 1e-4 else f"{value:.4g}" for value in classes]
    return ", ".join(texts if len(texts) <= 6 else [*texts[:4], "...", texts[-1]])


class Range(NamedTuple):
    low: float
    high: float
    step: int | None = None  # that set it; None for a file's own

    @property
    def width(self) -> float:
        return abs(self.high - self.low)

    def __str__(self) -> str:
        return f"{self.low:.4g}..{self.high:.4g}"


@dataclass(frozen=True)
class Harm(Observation):
    why: str

    def variant(self, keys: Keys) -> Hashable:
        return self.why


@dataclass(frozen=True)
class InterpolatedLabel(Harm):
    code = "interpolated-label"
    why: Literal["step", "lazy", "inverse", "smoothing", "padding", "code"]
    mode: str = ""


@dataclass(frozen=True)
class AlteredLabel(Harm):
    code = "altered-label"
    why: Literal["no class", "fill", "smear", "holes", "values", "probabilities"]
    old: Classes = ()
    new: Classes = ()
    with_images: bool = False  # the step also acts on an image, and so was likely not meant for the label


@dataclass(frozen=True)
class UnexpectedClass(Harm):
    code = "unexpected-class"
    why: Literal["one-hot", "ignored"]
    found: Classes
    expected: Classes
    in_sample: bool = False  # the sample itself holds them, as it may a diagnosis


@dataclass(frozen=True)
class EmptyLabel(Observation):
    code = "empty-label"
    of_data = True


@dataclass(frozen=True)
class LabelEncoding(Harm):
    code = "label-encoding"
    of_data = True
    why: Literal["255", "fractions", "compressed"]
    found: Classes = ()


@dataclass(frozen=True)
class BadVoxels(Harm):
    code = "bad-voxels"
    of_data = True
    why: Literal["non-finite", "constant", "computed"]


@dataclass(frozen=True)
class TruncatedValues(Harm):
    code = "truncated-values"
    why: Literal["image", "thresholded", "soft", "classes"]
    dtype: str
    range: Range | None = None
    old: Classes = ()
    new: Classes = ()


@dataclass(frozen=True)
class IntegerOverflow(Harm):
    code = "integer-overflow"
    why: Literal["cast", "arithmetic", "unclipped"]
    dtype: str
    range: Range | None = None


@dataclass(frozen=True)
class DoubleScaling(Harm):
    code = "double-scaling"
    why: Literal["narrow", "unscaled"]
    window: str  # the values that the step is written for
    range: Range


@dataclass(frozen=True)
class FlatImage(Harm):
    code = "flat-image"
    why: Literal["constant", "cropped", "saturated", "unshifted", "outlier"]
    given: Range  # what the step was given
    share: float = 1.0  # of the voxels beside the background that end on one value, or near one
    channel: int | None = None  # where the others are spared


@dataclass(frozen=True)
class Collapsed(Observation):
    """A whole image is resampled to a voxel or two."""

    code = "flat-image"
    spacing: tuple[float, ...]  # of what the step is given


@dataclass(frozen=True)
class LostClass(Harm):
    code = "lost-class"
    why: Literal["crop", "most", "resampling", "converter", "filter", "selection"]
    classes: Classes
    kept: float = 0.0


@dataclass(frozen=True)
class ErasedClass(Harm):
    """A step maps a label's classes to fewer. Unlike ``LostClass``, this is known without following its voxels."""

    code = "lost-class"
    why: Literal["threshold", "wiped", "filtered", "values"]
    old: Classes
    new: Classes
    with_images: bool = False  # the step also acts on an image, and so was likely not meant for the label


def changed_classes(old: Classes, new: Classes, with_images: bool) -> AlteredLabel | ErasedClass:
    """The harm of a step that turns the classes ``old`` into the values ``new``."""
    if len(new) == 1 < len(old) or set(new) < set(old):
        return ErasedClass("values", old, new, with_images)
    return AlteredLabel("values", old, new, with_images)


@dataclass(frozen=True)
class IdleCrop(Observation):
    """A foreground crop keeps the whole image."""

    code = "no-effect"
    background: float | None  # the value of a border that it might have cut


@dataclass(frozen=True)
class FaintAugmentation(Observation):
    code = "no-effect"
    given: Range


@dataclass(frozen=True)
class HugeResampling(Observation):
    code = "out-of-memory"
    size: tuple[int, ...]
    needed: float  # bytes
    spacing: tuple[float, ...]  # of what the step is given
