"""Reads the items of any data set, and keeps only their structure."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from functools import reduce
from math import prod
from pathlib import Path
from traceback import walk_tb
from types import FrameType
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np
import torch
from monai.data import CacheDataset, PersistentDataset
from monai.data import IterableDataset as MonaiStream
from monai.transforms import Compose, Transform
from torch.utils.data import IterableDataset, Subset, TensorDataset

from voxlint.analysis.datasets.scramble import could_be_colour, unscrambled_shape
from voxlint.engine.plan import flatten
from voxlint.model.layout import Batching, Layout
from voxlint.model.privacy import private
from voxlint.model.size import typical
from voxlint.model.value import ARRAY_KINDS
from voxlint.runtime import calls
from voxlint.runtime.copies import only_outputs
from voxlint.runtime.errors import error_text, obstacle, require_theirs, root_cause, theirs_suppressed, user_line
from voxlint.runtime.randomness import Generators
from voxlint.runtime.reach import holds_user_code, reached
from voxlint.runtime.structure import array_kind, as_numpy, leaves
from voxlint.trace.collate import style_of
from voxlint.trace.collate_census import Place

IMAGES_LOOKED_AT = 16  # at each place, unless they are scrambled
MOST_KEPT, MOST_KEPT_ELEMENTS = 64, 2**26  # real items, for a custom collate
FEWEST_DRAWS = 32  # a small random data set is read again until it has given this many items
PART = "data set"
_END = object()


class Raised(NamedTuple):
    """An exception that reading an item raised."""

    text: str
    kind: str  # the exception's class
    where: str  # the innermost line of the user's code
    refused: bool  # the check stopped it, so it says nothing of the data set
    step: str = ""  # the transform that it came from


class ReadItem(NamedTuple):
    """What is kept of one item that was really read."""

    outputs: tuple[Layout, ...]
    raised: Raised | None = None
    pictures: tuple[tuple[Place, tuple[int, ...] | None], ...] = ()  # looked at, with the true shape if scrambled
    epochs: int = 1


@dataclass
class Reading:
    """What is kept of all the items that were really read."""

    outputs: list[tuple[Layout, ...]] = field(default_factory=list)
    raised: dict[int, Raised] = field(default_factory=dict)
    looked_at: Counter[Place] = field(default_factory=Counter)
    scrambled: dict[Place, dict[int, tuple[int, ...]]] = field(default_factory=dict)  # each case's true shape
    epochs: int = 1

    def add(self, item: ReadItem) -> None:
        index, self.epochs = len(self.outputs), item.epochs
        self.outputs.append(item.outputs)
        if item.raised:
            self.raised[index] = item.raised
        for place, shape in item.pictures:
            self.looked_at[place] += 1
            if shape:
                self.scrambled.setdefault(place, {})[index] = shape


def is_stream(dataset: object) -> bool:
    return isinstance(dataset, IterableDataset)


def is_plain_data(dataset: object) -> bool:
    """Whether taking an item runs no code but the libraries' indexing."""
    while type(dataset) is Subset:
        dataset = dataset.dataset
    held = dataset.tensors if type(dataset) is TensorDataset else dataset
    is_array = type(held) is torch.Tensor or (type(held) is np.ndarray and held.dtype.kind != "O")
    return is_array or (type(held) in (list, tuple) and not holds_user_code([held]))


def holds_iterator(dataset: object) -> bool:
    """Whether the data set holds an iterator, apart from that of the last epoch, which MONAI's streams keep."""
    found = list(reached(dataset))
    spent = {id(part.source) for part in found if isinstance(part, MonaiStream) and part.source is not part.data}
    return any(isinstance(part, Iterator) and id(part) not in spent for part in found[1:])


def digest(held: object) -> Hashable:
    """A digest that is equal for items of equal values, whatever their metadata."""
    if array_kind(held):
        array = as_numpy(held)
        return array.shape, crc32(np.ascontiguousarray(array).data)
    if isinstance(held, Mapping):
        return frozenset((key, digest(entry)) for key, entry in held.items())
    if isinstance(held, list | tuple):
        return tuple(map(digest, held))
    return repr(held) if isinstance(held, str | bytes | int | float | np.generic | Path) else type(held).__name__


def disarm(dataset: object) -> None:
    """In a worker: keep MONAI from reading or filling a cache, and from saving images."""
    for part in list(reached(dataset)):
        if isinstance(part, PersistentDataset):
            part.cache_dir = None
        elif isinstance(part, CacheDataset) and not isinstance(part._cache, list):  # one that processes share
            part._cache = [None] * part.cache_num
        elif type(part) is Compose:
            part.transforms = tuple(step for step in part.transforms if not only_outputs(step))


def items_at(dataset: Any, indices: Sequence[int]) -> Iterator[tuple[Any, BaseException | None]]:
    """Each item or what it raised, for rising indices. A stream ends at its first exception."""
    call = calls.user_call(PART)
    if not is_stream(dataset):
        for index in indices:
            calls.at_case(index)
            try:
                with call:
                    item = dataset[index]
            except (Exception, SystemExit) as error:
                require_theirs(error)
                yield None, error
            else:
                yield item, None
        return
    wanted, stream = set(indices), None
    for index in range(indices[-1] + 1):
        calls.at_case(index)
        try:
            with call:
                stream = iter(dataset) if stream is None else stream
                item = next(stream, _END)
        except (Exception, SystemExit) as error:
            require_theirs(error)
            if index in wanted:
                yield None, error
            return
        if item is _END:
            return
        if index in wanted:
            yield item, None


def changed_by_reading(dataset: object, index: int) -> str | None:
    """The attribute whose entry a read changes, where the next read then gives another item."""
    held = {
        name: entries
        for name, entries in vars(dataset).items()
        if (type(entries) in (list, tuple) or (array_kind(entries) and entries.ndim > 1)) and len(entries) > index
        if array_kind(entries[index]) or isinstance(entries[index], dict | list | tuple)
    }
    if not held:
        return None
    disarm(dataset)
    generators, before = Generators(dataset), {name: digest(entries[index]) for name, entries in held.items()}

    def read() -> Hashable:
        generators.seed(0)
        item, error = next(items_at(dataset, [index]))
        return None if error else digest(item)

    first = read()
    changed = next((name for name, entries in held.items() if digest(entries[index]) != before[name]), None)
    return changed if changed and first is not None and read() != first else None


class ItemReader:
    """Takes from each item what is worth keeping. ``count`` is the number of items, where all are read here."""

    def __init__(self, dataset: Any, batching: Batching, count: int | None, is_plain: bool = False) -> None:
        self._is_plain = is_plain
        self._dataset, self._style = dataset, style_of(batching.collate_fn)
        # In MONAI's batches of one, several layouts of a case mean patches that meet, so draws must not add to them.
        redraws = not is_stream(dataset) and (batching.batch_size > 1 or self._style not in ("monai", "pad"))
        self._epochs = -(-FEWEST_DRAWS // count) if redraws and count else 1
        self._kept: dict[Layout, Any] = {}
        self._room = MOST_KEPT_ELEMENTS
        self._known: dict[tuple[Layout, ...], tuple[ReadItem, tuple[Place, ...]]] = {}
        self._looks: Counter[Place] = Counter()
        if not is_plain:
            disarm(dataset)

    def read(self, indices: Sequence[int]) -> Iterator[ReadItem | None]:
        """Read these items. Those past the end of a stream are ``None``."""
        if self._is_plain:
            return (self._at(index) for index in indices)
        generators = Generators(self._dataset)
        generators.seed(indices[0])
        items: Iterator[ReadItem] = (self._taken(*result) for result in items_at(self._dataset, indices))
        if self._epochs > 1:
            first = list(items)
            items = iter(self._redrawn(first, indices) if generators.have_drawn() else first)
        return (next(items, None) for _ in indices)

    def _at(self, index: int) -> ReadItem:
        try:
            item = self._dataset[index]
        except IndexError as error:  # of a Subset
            return self._taken(None, error)
        return self._taken(item, None)

    def _redrawn(self, items: list[ReadItem], indices: Sequence[int]) -> list[ReadItem]:
        for _ in range(self._epochs - 1):
            again = (self._taken(*result, look=False) for result in items_at(self._dataset, indices))
            items = [
                ReadItem(
                    tuple(dict.fromkeys(old.outputs + new.outputs)),
                    old.raised or new.raised,
                    old.pictures,
                    self._epochs,
                )
                for old, new in zip(items, again)
            ]
        return items

    def _taken(self, item: Any, error: BaseException | None, look: bool = True) -> ReadItem:
        if error is not None:
            return ReadItem((), _raised(error))
        if isinstance(item, list) and self._style in ("monai", "pad"):
            parts, fresh = item, tuple(dict.fromkeys(Layout(leaves(part), (len(item),)) for part in item))
        else:
            parts, fresh = [item], (Layout(leaves(item)),)
        taken, places = self._known.get(fresh) or self._learn(fresh, item)
        wanted = [place for place in places if self._looks[place] < IMAGES_LOOKED_AT] if places and look else ()
        return taken._replace(pictures=tuple(self._pictures(parts[0], wanted))) if wanted else taken

    def _learn(self, outputs: tuple[Layout, ...], item: Any) -> tuple[ReadItem, tuple[Place, ...]]:
        arrays = (leaf for layout in outputs[:1] for leaf in layout.leaves if leaf.kind in ARRAY_KINDS)
        shapes = {leaf.path: tuple(map(typical, leaf.shape)) for leaf in arrays}
        if self._style == "custom" and len(self._kept) < MOST_KEPT and self._room > 0:
            self._room -= sum(map(prod, shapes.values()))
            with theirs_suppressed():  # an item that cannot be copied is tried as a stand-in
                self._kept[outputs[0]] = deepcopy(item)
        self._known[outputs] = ReadItem(outputs), tuple(at for at, shape in shapes.items() if could_be_colour(shape))
        return self._known[outputs]

    def _pictures(self, item: Any, places: Sequence[Place]) -> Iterator[tuple[Place, tuple[int, ...] | None]]:
        for place in places:
            shape = None
            with suppress(IndexError, TypeError):  # a place inside a MetaTensor's metadata
                shape = unscrambled_shape(as_numpy(reduce(lambda container, key: container[key], place, item)))
            self._looks[place] += -1 if shape else 1
            yield place, shape

    def real_item(self, reading: Reading) -> Callable[[Layout], Any]:
        """Gives a fresh item of a layout, and raises ``LookupError`` where none can be had."""

        def fresh(layout: Layout) -> Any:
            if layout not in self._kept and not is_stream(self._dataset) and (layout,) in reading.outputs:
                item, _ = next(items_at(self._dataset, [reading.outputs.index((layout,))]))
                if leaves(item) == layout.leaves:
                    return item
            return deepcopy(self._kept[layout])

        return fresh


def _raised(error: BaseException) -> Raised:
    if why := obstacle(error):
        return Raised(why, "", "", refused=True)
    line = user_line(error)
    where = private(f"{Path(line[0].co_filename).name}, line {line[1]}", f"line {line[1]}") if line else ""
    return Raised(error_text(error), type(root_cause(error)).__name__, where, False, _raising_step(error))


def _raising_step(error: BaseException) -> str:
    """The outermost of MONAI's transforms in the traceback, with its number where a ``Compose`` holds it."""
    frames: list[FrameType] = []
    link: BaseException | None = error
    while link is not None:
        frames += [frame for frame, _ in walk_tb(link.__traceback__) if frame.f_code.co_name == "__call__"]
        link = link.__cause__
    called = [frame.f_locals.get("self") for frame in frames]
    step = next((each for each in called if isinstance(each, Transform) and not isinstance(each, Compose)), None)
    holder = next((each for each in called if isinstance(each, Compose)), None)
    places = [place for place, each in enumerate(flatten(holder) if holder is not None else ()) if each is step]
    return "" if step is None else f"step {places[0]}, {type(step).__name__}" if places else type(step).__name__
