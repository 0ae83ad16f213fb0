"""Describes what a checked loader feeds the network."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from math import prod
from typing import Any

import torch
from monai.transforms import Compose
from torch.utils.data import IterableDataset

from voxlint.analysis.run import Run
from voxlint.engine.plan import StepTracing
from voxlint.engine.stage import Callee
from voxlint.model.case import Case
from voxlint.model.layout import Batching, Layout, Leaf
from voxlint.model.names import KeyRoles
from voxlint.model.size import Shape, Size, combined, typical
from voxlint.model.spec import Spec
from voxlint.runtime.calls import user_call
from voxlint.runtime.errors import theirs_suppressed
from voxlint.runtime.structure import as_numpy, leaves
from voxlint.trace.collate import style_of
from voxlint.trace.collate_stand_ins import ARRAYS, stand_ins
from voxlint.training.feed import BatchForm, Feed, LabelRows
from voxlint.training.labels import read_rows, traced_rows

MOST_COLLATED = 8  # kinds of batch on which a collate function of the user's own is run
FEW_READ, FEW_RUN = 32, 3  # items that are read, and cases that are really run, for their labels
_NUMBERS = {"int": "int64", "float": "float64"}


@dataclass(frozen=True)
class Loading:
    """A loader after its own check."""

    cases: Sequence[Case]
    batching: Batching
    run: Run | None = None  # where its pipeline was traced
    dataset: Any = None  # where its items were read
    step_tracing: StepTracing = StepTracing("kept")  # noqa: RUF009
    voxels: bool = False
    takes_arrays: bool = False  # its steps are array transforms
    labels: Sequence[Hashable] | None = None  # the option, which a traced pipeline knows itself

    @cached_property
    def roles(self) -> KeyRoles:
        return self.run.roles if self.run else KeyRoles(self.labels)

    def feed(self, image: Hashable, label: Hashable) -> Feed | None:
        """What the loader feeds the network. ``None`` where no batch comes about, or its image cannot be told."""
        entries = self.entries
        label = self._label(entries, image) if label is None else label
        image = self._image(entries, label) if image is None else image
        forms: dict[BatchForm, list[int]] = {}
        for batch, cases in self._batches:
            if image in batch:
                target = batch.get(label)
                form = BatchForm(
                    batch[image].shape, batch[image].dtype, *((target.shape, target.dtype) if target else ())
                )
                forms.setdefault(form, []).extend(cases)
        if not forms:
            return None
        first = next(iter(forms))
        label = label if any(form.label is not None for form in forms) else None
        rows = LabelRows() if first.label is None else self._rows(label, first)
        lacks = len({len(cases) for cases in rows.rows.values()}) > 1
        may_be_empty = lacks or (self.run is not None and any(step.random and step.spatial for step in self.run.steps))
        real = partial(self._real_labels, label) if self.voxels or self.run is None else None
        is_guessed = self.run is not None and self.run.scope.no_sample
        layout = next(layout for case in self.cases for layout in case.outputs)
        others = tuple(
            leaf.path[0] for leaf in layout.leaves if len(leaf.path) == 1 and leaf.path[0] not in (image, label)
        )
        text = self._text_label(layout) if label is None and not is_guessed else None
        return Feed(image, label, forms, rows, may_be_empty, self._source_axes(image), real, is_guessed, others, text)

    def _text_label(self, layout: Layout) -> tuple[Hashable, str] | None:
        """The key and a value of a label that is text, as a table's reader gives its classes.

        MONAI's and torch's collates pass text on as it is.
        """
        keys = [leaf.path[0] for leaf in layout.leaves if len(leaf.path) == 1 and leaf.kind not in (*ARRAYS, "number")]
        keys = [key for key in keys if key == 1 or self.roles.is_target(key)]
        if len(keys) != 1 or style_of(self.batching.collate_fn) == "custom":
            return None
        case = next(index for index, case in enumerate(self.cases) if case.outputs)
        value = self.run.samples[case].get(keys[0]) if self.run else self._real_label(keys[0], case)
        return (keys[0], value) if isinstance(value, str) else None

    @property
    def entries(self) -> dict[Hashable, Leaf]:
        """The tensors of a batch."""
        return {key: leaf for batch, _ in self._batches for key, leaf in batch.items()}

    def _role(self, key: Hashable) -> str | None:
        role = self.run.reported_roles(self.run.first_case).get(key) if self.run else None
        return role.name if role else self.roles.stated(key)

    def _label(self, entries: Mapping[Hashable, Leaf], image: Hashable) -> Hashable:
        others = [key for key in entries if key != image]
        preferred = (
            [key for key in others if key in ("label", 1)],
            [key for key in others if self.roles.is_target(key) and self._role(key) != "weight"],
            [key for key in others if self._role(key) in ("label", "soft label", "class")],
            [key for key in others if key not in ("image", 0)] if len(entries) == 2 else [],
        )
        return next((keys[0] for keys in preferred if len(keys) == 1), None)

    def _image(self, entries: Mapping[Hashable, Leaf], label: Hashable) -> Hashable:
        others = [key for key, leaf in entries.items() if key != label and len(leaf.shape) > 1]
        preferred = ([k for k in others if k in ("image", 0)], [k for k in others if self._role(k) == "image"], others)
        return next((keys[0] for keys in preferred if len(keys) == 1), None)

    @cached_property
    def _batches(self) -> list[tuple[dict[Hashable, Leaf], list[int]]]:
        style, count = style_of(self.batching.collate_fn), len(self.cases)
        by_layout: dict[Layout, list[int]] = {}
        for index, case in enumerate(self.cases):
            for layout in case.outputs:
                by_layout.setdefault(layout, []).append(index)
        if not self.batching.epoch.batched:
            return [(_tensors(layout.leaves), cases) for layout, cases in by_layout.items()]
        is_sample = isinstance(self.dataset, IterableDataset) or (self.run is not None and self.run.scope.example)
        sizes = {self.batching.batch_size: range(count)} if is_sample else self.batching.sizes(count)
        if style == "pad" and not is_sample:
            return list(self._padded(sizes))
        batches = []
        for size, members in ((size, set(members)) for size, members in sizes.items()):
            for layout, cases in islice(by_layout.items(), MOST_COLLATED if style == "custom" else None):
                if own := [case for case in cases if case in members]:
                    batches.append((self._collated(layout, size, style), own))
        return batches

    def _padded(self, sizes: Collection[int]) -> Iterator[tuple[dict[Hashable, Leaf], list[int]]]:
        """The batches of a collate that pads.

        Where they are drawn, those of the list's order stand in, which shuffling can give too.
        """
        in_order = replace(self.batching, epoch=replace(self.batching.epoch, in_order=True))
        for batch in self.batching.batches(len(self.cases)) or in_order.batches(len(self.cases)) or ():
            cases = [case for case in batch if case < len(self.cases)]
            items = [self._collated(layout, len(cases), "pad") for case in cases for layout in self.cases[case].outputs]
            if items and len(cases) in sizes:
                shapes = {key: zip(*(item[key].shape for item in items if key in item)) for key in items[0]}
                yield (
                    {key: leaf._replace(shape=tuple(map(_largest, shapes[key]))) for key, leaf in items[0].items()},
                    cases,
                )

    def _collated(self, layout: Layout, count: int, style: str) -> dict[Hashable, Leaf]:
        if style == "custom" and self.batching.collate_fn is not None:
            with theirs_suppressed(), user_call("collate", real=False):
                return _tensors(leaves(self.batching.collate_fn(stand_ins([layout] * count, small=False))))
        if style in ("custom", "none") or len(layout.patches) > (style != "torch"):
            return {}
        items = count * prod(map(typical, layout.patches))
        return {key: leaf._replace(shape=(items, *leaf.shape)) for key, leaf in _tensors(layout.leaves).items()}

    def _rows(self, key: Hashable, form: BatchForm) -> LabelRows:
        assert form.label is not None
        shape, rank = tuple(map(typical, form.label)), len(form.image) - 2
        channels = prod(shape[1:-rank] if rank and len(shape) > max(rank, 2) else shape[1:])
        if self.run is not None and key in self.run.first.ends[0].values and (rows := traced_rows(self.run, key)):
            return rows if all(len(row) == channels for row in rows.rows) else LabelRows()
        usable = [index for index, case in enumerate(self.cases) if case.outputs]
        most = FEW_RUN if self.voxels else 1
        if self.run is None:
            most = len(usable) if self.voxels else FEW_READ
        chosen = usable[:: -(-len(usable) // most)]
        is_fixed = self.run is None and len(shape) < 3  # a random crop of a mask need not show every class
        return read_rows(partial(self._real_label, key), chosen, channels, is_fixed and chosen == usable)

    def _real_labels(self, key: Hashable) -> Iterator[tuple[int, torch.Tensor]]:
        usable = [index for index, case in enumerate(self.cases) if case.outputs]
        for case in usable[:: -(-len(usable) // FEW_RUN)]:
            if (label := self._real_label(key, case)) is not None:
                yield case, torch.tensor(as_numpy(label).astype("float32"))

    def _real_label(self, key: Hashable, case: int) -> object:
        if self.run is not None:
            sample = self.run.samples[case]
            if any(isinstance(held, Spec) for held in sample.values()):
                return None
            item = (
                Callee(_composed(self.run.examiner.plan.transform), "pipeline")
                .call(dict(sample), (0, None), real=True)
                .item
            )
            return item.get(key) if isinstance(item, Mapping) else None
        with theirs_suppressed(), user_call("item"):
            is_stream = isinstance(self.dataset, IterableDataset)
            item = next(islice(self.dataset, case, None)) if is_stream else self.dataset[case]
            label = (item[0] if self.cases[case].outputs[0].patches else item)[key]
            return label if self.batching.epoch.batched else label[0]
        return None

    def _source_axes(self, key: Hashable) -> tuple[int | None, ...]:
        """The file's axis that each spatial axis runs along.

        It is taken before the first random step, since a drawn turn says nothing of the planes that are meant.
        """
        value = None if self.run is None else self.run.first.ends[0].values.get(key)
        if value is None or value.grid.place is None or value.channel != 0:
            return ()
        columns = ([abs(value.grid.place[4 * row + axis]) for row in range(3)] for axis in range(len(value.spatial)))
        return tuple(column.index(max(column)) if max(column) else None for column in islice(columns, 3))


def _composed(transform: object) -> object:
    return Compose(transform) if isinstance(transform, list | tuple) else transform


def _largest(sizes: Shape) -> Size:
    return combined(sizes, max) if len(set(sizes)) > 1 else sizes[0]


def _tensors(found: Sequence[Leaf]) -> dict[Hashable, Leaf]:
    """The entries that a collate makes tensors of. An item that is one array is the entry "image"."""
    numeric = (leaf for leaf in found if len(leaf.path) < 2 and (leaf.kind in ARRAYS or leaf.kind == "number"))
    if found and not found[0].path and found[0].kind in ARRAYS:
        return {"image": found[0]}
    typed = (leaf._replace(dtype=_NUMBERS.get(leaf.dtype, leaf.dtype)) for leaf in numeric if leaf.path)
    return {leaf.path[0]: leaf for leaf in typed if isinstance(getattr(torch, leaf.dtype, None), torch.dtype)}
