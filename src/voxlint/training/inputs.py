"""Gives the network every input of one split, and says which it cannot take."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from math import prod
from typing import NamedTuple

from voxlint.model.finding import SEVERITIES, Severity
from voxlint.model.size import FILE, Shape, Size, Span, typical
from voxlint.training.answers import BatchSignature
from voxlint.training.faults import NetworkRaises, Remedy, Split
from voxlint.training.feed import BatchForm, Feed, Sizes
from voxlint.training.network import Network
from voxlint.training.sizes import Fitting, instances

MOST_KINDS = 6


class Batch(NamedTuple):
    """One batch that can come about."""

    image: Sizes
    image_dtype: str
    label: Sizes | None
    label_dtype: str
    severity: Severity  # of a failure on it

    def signature(self, returned: object) -> BatchSignature:
        """The signature of this batch, given what the network returns for it."""
        label = self.label or (self.image[0], 1, *self.image[2:])
        return BatchSignature(returned, label, self.label_dtype, max(len(self.image) - 2, 0))

    def size_remedy(self, output: Sizes) -> Remedy:
        """The remedy for a label that lacks the output's size: the pipeline's fault, if the output has the image's."""
        space = self.image[2:]
        return "label size" if output[-len(space) :] == space else "resize"

    def with_image(self, image: Sizes) -> Batch:
        """The batch with another image. The label follows, on the axes that it shares with the image."""
        label, rank = self.label, len(self.image) - 2
        if label is not None:
            shares_space = rank and len(label) > max(rank, 2) and label[-rank:] == self.image[2:]
            label = (image[0], *label[1:-rank], *image[2:]) if shares_space else (image[0], *label[1:])
        return self._replace(image=image, label=label)


def batches_of(feed: Feed, network: Network, is_sliced: bool = False) -> dict[Batch, list[int]]:
    found: dict[Batch, list[int]] = {}
    for form, cases in feed.forms.items():
        if feed.is_guessed:
            form = _as_suits(form, (*network.first_kernel, 1) if is_sliced else network.first_kernel)
        image = form.image
        for shape, severity in instances(image):
            batch = Batch(shape, form.image_dtype, _label_for(form, shape), form.label_dtype, severity)
            found.setdefault(batch, []).extend(cases)
    return found


def _as_suits(form: BatchForm, kernel: Sizes) -> BatchForm:
    """The form with the channels and the axes of the network's first convolution, for files that were not shown."""

    def suited(shape: Shape, channels: int) -> Shape:
        is_open = [isinstance(size, Span) and bool(size.origin & FILE) for size in shape]
        sized = (shape[0], channels if is_open[1] else shape[1], *shape[2:])
        return sized[: len(kernel)] if kernel[1:] and all(is_open[2:]) else sized

    if len(form.image) < 3:
        return form
    label = suited(form.label, 1) if form.label and len(form.label) == len(form.image) else form.label
    return form._replace(image=suited(form.image, kernel[1] if kernel[1:] else 1), label=label)


def _label_for(form: BatchForm, shape: Sizes) -> Sizes | None:
    def size_of(size: Size, axis: int) -> int:
        shared = -axis <= len(image) and isinstance(size, Span) and isinstance(image[axis], Span)
        return shape[axis] if shared else typical(size)

    image, label = form.image, form.label
    return None if label is None else tuple(size_of(size, axis - len(label)) for axis, size in enumerate(label))


@dataclass
class InputCheck:
    """Which of a split's batches the network takes.

    ``shown`` maps each batch to what the network is shown of it: itself, or the inferer's window.
    """

    network: Network
    split: Split
    batches: Mapping[Batch, list[int]]
    shown: Mapping[Batch, tuple[Sizes, str]]
    fitting: list[Batch] = field(default_factory=list)
    resized: dict[Batch, Sizes | None] = field(default_factory=dict)  # with the nearest input that keeps its size
    mended: tuple[Batch, Sizes] | None = None  # an input that runs, in place of one that does not

    def faults(self, is_guessed: bool) -> Iterator[NetworkRaises]:
        causes: dict[tuple[object, ...], list[tuple[Batch, Sizes]]] = {}
        for dtype in dict.fromkeys(dtype for _, dtype in self.shown.values()):
            fitting = Fitting(self.network, dtype, self.split == "training")
            own = {batch: shape for batch, (shape, its) in self.shown.items() if its == dtype}
            self.network.run(max(own.values(), key=prod), dtype, fitting.training, graph=True)  # it is wanted later
            misfits = fitting.misfits(own.values())
            for batch, shape in own.items():
                if shape not in misfits:
                    self.fitting.append(batch)
                elif fitting.runs(misfits[shape]):
                    works = self.resized[batch] = None if self.resized else fitting.nearest(shape)
                    self.mended = self.mended or ((batch, works) if works else None)
                else:
                    causes.setdefault((dtype, len(shape), shape[:2]), []).append((batch, misfits[shape]))
        reported: dict[tuple[object, ...], NetworkRaises] = {}
        for failing in causes.values():
            fault = self._fault(failing)
            cause = (fault.remedy, fault.remedy == "dtype" and fault.dtype)
            first = reported.setdefault(cause, fault)
            if first.severity == fault.severity:
                reported[cause] = replace(first, cases=tuple(sorted({*first.cases, *fault.cases})))
        yield from (
            fault for fault in reported.values() if not (is_guessed and fault.remedy in ("rank", "channel axis", None))
        )

    def _fault(self, failing: list[tuple[Batch, Sizes]]) -> NetworkRaises:
        gravest = min((batch.severity for batch, _ in failing), key=SEVERITIES.index)
        failing = [(batch, shape) for batch, shape in failing if batch.severity == gravest]
        batch, shape = next(((b, s) for b, s in failing if self.shown[b][0] == s), failing[0])
        fitting = Fitting(self.network, self.shown[batch][1], self.split == "training")
        is_window = self.shown[batch][0] != batch.image
        if is_window and len({shown[2:] for shown, _ in self.shown.values()}) == 1:
            gravest = "error"  # whatever the volume's size
        done, (remedy, works) = fitting.run(shape), fitting.remedy(shape)
        if works and not self.mended and remedy != "rank":
            mended = Fitting(self.network, self.network.dtype, fitting.training).nearest(works)
            self.mended = (batch, mended) if mended else None
        if remedy == "rank" and self.network.misses_channel(shape):
            remedy = "channel axis"
        steps = fitting.multiples(works) if works and remedy == "size" else ()
        return NetworkRaises(
            part="network",
            severity=gravest,
            cases=tuple(sorted({case for failed, _ in failing for case in self.batches[failed]})),
            error=done.error or "",
            given=(shape,),
            remedy=remedy,
            module=done.module,
            dtype=fitting.dtype,
            works=works,
            smaller=fitting.nearer_below(shape, works, steps) if works else None,
            multiple=steps,
            is_window=is_window,
        )

    def cases_with_label_apart(self) -> tuple[int, ...]:
        """The cases whose label does not have the spatial size of their image."""
        found: set[int] = set()
        for batch, cases in self.batches.items():
            space = batch.image[2:]
            if batch.label and batch.label[-len(space) :] != space:
                found.update(cases)
        return tuple(sorted(found))

    def kinds(self) -> list[tuple[Batch, Sizes, str]]:
        """One batch that runs for each way in which the loss or the metric can meet it; the largest comes first."""
        kinds: dict[tuple[object, ...], Batch] = {}
        for batch in sorted(self.fitting, key=lambda batch: (SEVERITIES.index(batch.severity), -prod(batch.image))):
            label = batch.label and batch.with_image((*batch.image[:2], *[0] * (len(batch.image) - 2))).label
            kinds.setdefault((batch.image[:2], label, batch.label_dtype), batch)
        if not kinds and self.mended:
            batch, works = self.mended
            is_whole = self.shown[batch][0] == batch.image
            return [(batch.with_image(works) if is_whole else batch, works, self.network.dtype)]
        return [(batch, *self.shown[batch]) for batch in list(kinds.values())[:MOST_KINDS]]
