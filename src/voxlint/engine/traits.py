"""What a rule says of its transform, so that nothing else needs MONAI's class names or attributes."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from enum import Enum, auto
from typing import Literal, NamedTuple

Ends = tuple[float, float]

# Which of MONAI's routines resamples. Each accepts other modes.
Resampler = Literal["interpolate", "affine", "rotate", "grid", "field"]


class Trait(Enum):
    """A property of a class of transforms, which holds whatever its arguments."""

    SPATIAL = auto()  # it can move voxels
    LOADS = auto()
    PUTS_CHANNEL_FIRST = auto()
    SELECTS_KEYS = auto()
    CONVERTS = auto()  # it changes types or devices only
    REORIENTS = auto()
    RESPACES = auto()
    READS_AFFINE = auto()
    INVERTS = auto()  # it undoes earlier steps
    FLIPS = auto()
    QUARTER_TURNS = auto()
    CROPS = auto()  # to a size that its arguments give
    PADS = auto()
    ADDS_BORDER = auto()  # of a fixed width
    MAPS_VALUES = auto()  # each value alone, whatever the others are
    TAKES_CLASSES = auto()  # its keys are labels
    APPLIES_PENDING = auto()
    TAKES_LISTS = auto()  # containers do not map it over patches


class Motion(NamedTuple):
    """The arguments of a rotation, a zoom or a warp."""

    angles: tuple[tuple[float, ...], ...] = ()  # for each axis, an angle or the ends of a range
    planar_angle: str = ""  # where angles are drawn: the argument that alone counts in 2D
    scale_offsets: tuple[float | Ends | None, ...] = ()  # ranges, for each axis, of what is added to 1
    zooms: Ends | None = None  # the range of factors that are drawn
    flips_all_axes: bool = False
    idle: bool = False  # it is random, but has no range to draw from


class Intensity(NamedTuple):
    """What a step does to intensities."""

    window: Ends | None = None  # the values that its arguments are written for
    rescales: bool = False  # the range that it leaves is not the one that it was given
    output: Ends | None = None  # that range, where its arguments tell
    spills: bool = False  # it does not clip, so values beyond its window end beyond that range
    standardises: bool = False  # it maps ``window``, two deviations about the mean, to -2..2, and does not clip
    keeps_above: float | None = None
    keeps_below: float | None = None
    noise: float | None = None  # the size of what it adds at random
    gain_offsets: Ends | None = None  # it multiplies by 1 plus a draw from these
    wrapping_offsets: Ends | None = None  # bounds on what it adds in the image's own type, where that can overflow
    fills_nan: bool = False
    on_labels: Literal["alters", "meant", "masks", "erases", "shuffles", "votes", "smooths", "thresholds"] = "alters"


class Relabelling(NamedTuple):
    """What a step that is meant for labels or predictions does to classes."""

    result: Literal["unknown", "same", "binary", "stacked", "mapped", "discretised", "activated"] = "unknown"
    makes_classes: bool = False  # whatever it is given. A "discretised" key does so by its own argmax or threshold
    selected: tuple[float, ...] | None = None  # the only classes that it keeps
    mapping: Mapping[float, float] = {}
    expected: tuple[float, ...] | None = None  # it ignores other classes


class Facts(NamedTuple):
    """What follows from one transform's arguments."""

    motion: Motion = Motion()
    intensity: Intensity = Intensity()
    relabelling: Relabelling = Relabelling()
    swallowed: tuple[str, ...] = ()  # keyword arguments that it accepts and never uses
    size_advice: str = ""  # how to stop it from varying a size; <> stands for the keys
    patch: tuple[int | None, ...] = ()  # the fixed size that a crop cuts, for all axes or for each
    fixes_size: bool = False  # the size that it gives does not follow the size that it is given
    device: str = ""  # the type of device on which it leaves the data, where it sets one
    drops_axis: bool = False  # a spatial one
    guides: tuple[Guide, ...] = ()
    copies: tuple[tuple[Hashable, Hashable], ...] = ()  # keys, each with the name of a copy


class Guide(NamedTuple):
    """A further key that the step reads as a label or as weights."""

    key: Hashable
    role: Literal["label", "weight"]
    argument: str
