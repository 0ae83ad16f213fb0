"""Differences in what becomes of an image's intensities and of a label's classes."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from itertools import islice, product
from math import log2, prod
from typing import NamedTuple

import numpy as np

from voxlint.analysis.comparison.difference import Difference, Side
from voxlint.analysis.comparison.phantom import InStep, classes_in_bands, deciding_steps, intensities, operations
from voxlint.analysis.sampled_cases import SampledCases
from voxlint.analysis.values.evaluator import StoredTable, augments
from voxlint.analysis.values.labels.state import BINARY
from voxlint.engine.plan import PlanStep
from voxlint.engine.traits import Ends
from voxlint.model.finding import Severity
from voxlint.model.harms import Classes
from voxlint.model.history import Table, UserCode
from voxlint.model.privacy import private
from voxlint.model.size import typical
from voxlint.model.value import Source, Value
from voxlint.readers.profiles import stated_classes
from voxlint.trace.walk import Trace

CLEAR_GAP, SLIGHT_GAP = 0.02, 0.005  # between intensities, as shares of their spread
DRAWS = 6
_HOUNSFIELD = (-1024.0, 3000.0)


class FinalValue(NamedTuple):
    """One key at the end of one pipeline."""

    traced: Trace
    value: Value

    @property
    def steps(self) -> list[PlanStep]:
        return deciding_steps(self.traced, self.value)

    def outcomes(self, stored: StoredTable, seed: int | None = None) -> list[Table]:
        return InStep(self.traced, stored, seed).tables(self.value)


class _Gap(NamedTuple):
    size: float
    stored: float  # the value at which it is widest, and what each side makes of that
    trained: float
    evaluated: float
    channel: int

    def texts(self) -> list[str]:
        where = f" in channel {self.channel}" if self.channel else ""
        return [f"turns {self.stored:.4g} into {made:.3g}{where}" for made in (self.trained, self.evaluated)]


def intensity_differences(trained: FinalValue, evaluated: FinalValue, sampled: SampledCases) -> Iterator[Difference]:
    """The differences between the two pipelines' intensities.

    Files are read only where the steps differ on some value, to see whether they hold such values.
    """
    steps = [*trained.steps, *evaluated.steps]
    windows = _windows(steps)
    gap = _gap(trained, evaluated, _stored(windows, None)) if steps else None
    if gap is None or gap.size < SLIGHT_GAP:
        return
    in_files = _gap(trained, evaluated, _stored(windows, sampled))
    shows = in_files is None or in_files.size >= SLIGHT_GAP
    made_up, gap = gap, in_files if in_files and shows else gap
    severity: Severity = "warning" if shows and gap.size > CLEAR_GAP else "note"
    texts = [private(own, shared) for own, shared in zip(gap.texts(), made_up.texts())]
    doubt = "" if shows else "only for intensities that the files do not seem to hold"
    sides = Side(texts[0], trained.steps), Side(texts[1], evaluated.steps)
    yield Difference("intensity scaling", *sides, severity, doubt)


def _windows(steps: Sequence[PlanStep]) -> list[Ends]:
    facts = [step.facts.intensity for step in steps]
    cuts = [cut for each in facts for cut in (each.keeps_above, each.keeps_below) if cut]
    return [*(each.window for each in facts if each.window), *((0.5 * cut, 1.5 * cut) for cut in cuts)]


def _stored(windows: Sequence[Ends], sampled: SampledCases | None) -> StoredTable:
    """Values over all that a file may hold or, with ``sampled``, over what the files are likely to hold."""

    def stored(value: Value, first: int) -> Table:
        assert value.source is not None
        ends, dtype = _range(value.source, windows, sampled), value.source.header.dtype
        return intensities(ends, windows, range(first, first + value.usual_channels), "int" in dtype)

    return stored


def _range(source: Source, windows: Sequence[Ends], sampled: SampledCases | None) -> Ends:
    seen = [look.profile.summary for look in islice(sampled.arrays(source.key), 2)] if sampled else []
    if seen and (low := min(each.low for each in seen)) < (high := max(each.high for each in seen)):
        return low, high
    if source.header.dtype == "uint8":
        return 0, 255
    of_a_type = [high for low, high in windows if low == 0 < high and log2(high + 1).is_integer()]
    if sampled and of_a_type:
        return 0, max(of_a_type)
    ends = [*_HOUNSFIELD, *(1.5 * end for window in windows for end in window)]
    return 0 if source.header.dtype.startswith("uint") else min(ends), max(ends)


def _gap(trained: FinalValue, evaluated: FinalValue, stored_by: StoredTable) -> _Gap | None:
    """The gap between the ways through the two pipelines that come nearest."""
    given: dict[int, np.ndarray] = {}
    # Where one side's files are grey and the other's in colour, only a grey picture can be given to both.
    counts = [_stored_channels(side.value) for side in (trained, evaluated)]
    is_grey = min(counts) == 1 < max(counts)

    def stored(value: Value, first: int) -> Table:
        """Both sides get the same values, whatever their own files hold."""
        for channel, row in enumerate(stored_by(value, first), first):
            given.setdefault(channel, given.get(0, row) if is_grey else row)
        return np.array([given[first + channel] for channel in range(value.usual_channels)])

    theirs = evaluated.outcomes(stored)

    def nearest(ours: list[Table]) -> _Gap | None:
        return min((_between(one, other, given) for one, other in product(ours, theirs)), default=None)

    gap = nearest(trained.outcomes(stored))
    drawing = (op for op in operations(*trained) if isinstance(op, UserCode) and augments(trained.traced, op))
    if gap and gap.size >= SLIGHT_GAP and any(drawing):
        drawn = nearest([voxels for seed in range(DRAWS) for voxels in trained.outcomes(stored, seed)])
        if drawn is None or drawn.size < gap.size / 2:
            return None  # the scaling is itself drawn, as with a random window
    return gap


def _stored_channels(value: Value) -> int:
    return prod(map(typical, value.source.header.shape)) // max(prod(value.source.size), 1) if value.source else 1


def _between(ours: Table, theirs: Table, given: dict[int, np.ndarray]) -> _Gap:
    shared = min(len(ours), len(theirs))
    ours, theirs = np.nan_to_num(ours[:shared]), np.nan_to_num(theirs[:shared])
    low, middle, high = np.percentile(ours, (10, 50, 90), axis=1)[..., None]
    spread = np.where(high > low, high - low, np.ptp(ours, axis=1)[:, None] + 1e-12)
    gaps = np.abs(ours - theirs) / np.maximum(spread, np.abs(ours - middle))
    # A few voxels may fall on either side of a threshold.
    ranked = np.argsort(gaps, axis=1)[:, -8]
    channel = int(np.argmax(gaps[np.arange(shared), ranked]))
    at = (channel, ranked[channel])
    return _Gap(gaps[at], given.get(channel, given[0])[at[1]], ours[at], theirs[at], channel)


def class_differences(trained: FinalValue, evaluated: FinalValue, sampled: SampledCases) -> Iterator[Difference]:
    """The differences between the two pipelines' classes.

    Class numbers, one channel for each and smoothed channels are spellings of one label.
    """
    steps, source = [*trained.steps, *evaluated.steps], evaluated.value.source
    if not steps or source is None:
        return
    facts = [step.facts.relabelling for step in steps]
    named = {float(value) for each in facts for value in (*each.mapping, *(each.selected or each.expected or ()))}
    possible = [tuple(sorted({*likely, *named})) for likely in ((0.0, 1.0, 2.0), BINARY, (0.0, 255.0))]
    found = [_relabelled(trained, evaluated, classes) for classes in possible]
    if not any(found):
        return
    seen = {
        value for look in sampled.arrays(source.key) if look.profile.is_label for value in look.profile.classes or ()
    }
    classes = stated_classes(source) or tuple(sorted(seen))
    if certain := _relabelled(trained, evaluated, classes if len(classes) > 1 else possible[1]):
        yield certain
    elif len(classes) < 2 or any(named - {*classes}):
        doubt = "only for classes that the files do not seem to hold" if classes else "if the labels hold such classes"
        yield next(filter(None, found))._replace(severity="note", doubt=doubt)


def _relabelled(trained: FinalValue, evaluated: FinalValue, classes: Classes) -> Difference | None:
    bands = classes_in_bands(classes)
    ours, theirs = (
        [_classes_made(bands, voxels, classes) for voxels in side.outcomes(lambda *_: bands)]
        for side in (trained, evaluated)
    )
    if not ours or not theirs or any(each in theirs for each in ours):
        return None
    differing = [n for n in range(len(classes)) if ours[0][n] != theirs[0][n]][:4]
    texts = [
        ", ".join(f"class {classes[n]:g} becomes {_shown(made[n])}" for n in differing) for made in (ours[0], theirs[0])
    ]
    sides = [Side(text, side.steps) for text, side in zip(texts, (trained, evaluated))]
    # A prediction of classes can be turned into the regions of evaluation, but one of regions is scored as it is.
    if len(ours[0][0]) < len(theirs[0][0]) or not all(value.is_integer() for made in ours[0] for value in made):
        return Difference("classes", sides[0], sides[1], "note", "unless the label is converted before it is scored")
    return Difference("classes", sides[0], sides[1])


def _classes_made(bands: Table, voxels: Table, classes: Classes) -> list[tuple[float, ...]]:
    """What most voxels of each class become: a number, or one for each channel where channels are not exclusive."""
    made = np.array([np.median(voxels[:, bands[0] == value], axis=1) for value in classes])
    near = np.abs(made - made.round()) < 0.25
    made = np.where(near.all(), made.round(), made.round(3)) + 0.0
    if made.shape[1] > 1 and np.isin(made, BINARY).all() and (made.sum(axis=1) == 1).all():
        made = made.argmax(axis=1)[:, None].astype(float)
    return [tuple(row) for row in made.tolist()]


def _shown(made: tuple[float, ...]) -> str:
    return f"{made[0]:g}" if len(made) == 1 else f"({', '.join(f'{value:g}' for value in made)})"


def output_of(traced: Trace, key: Hashable) -> FinalValue | None:
    value = traced.ends[0].values.get(key)
    return FinalValue(traced, value) if value and value.is_image else None
