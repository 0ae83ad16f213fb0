"""Cuts each loader down to a few real batches, and says what the network is to answer in each pass."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sized
from contextlib import AbstractContextManager, suppress
from copy import copy
from dataclasses import dataclass, field
from functools import partial
from itertools import count

from monai.data import ThreadDataLoader
from torch.utils.data import DataLoader, IterableDataset

from voxlint.runtime.errors import call_out
from voxlint.runtime.patches import Patches
from voxlint.source.rehearsal.batches import MINIATURE_SIDES, Batch, Pass, Reading, Script, copied, miniature
from voxlint.source.running.launch import Cuts
from voxlint.source.running.origins import own_location
from voxlint.training.feed import Sizes

MOST_REAL_BATCHES, MOST_REAL_ELEMENTS = 16, 2**21  # of one loader; the first batch is read whatever its size
SMALL_BATCH = 2**17  # elements, below which a miniature saves nothing
FIRST_EPOCH_STEPS, MOST_STEPS_TO_AN_UPDATE = 4, 64
EPOCHS_LIKE_THE_FIRST = 10  # later ones have one step
MINIATURE_PASS = 2  # batches
TRAINING_SCRIPTS = (Script.RIGHT, Script.RIGHT, Script.WRONG, Script.RIGHT)
EVALUATION_SCRIPTS = (Script.RIGHT, Script.FIRST_WRONG, Script.SHIFTED, Script.LAST_WRONG, Script.HESITANT)
COSTLY_SCRIPTS = EVALUATION_SCRIPTS[:3]  # where each pass has to be run at its true size
Watching = Callable[[Callable[[], object]], tuple[object, Reading]]  # gives a result, and how it was made


class Supply:
    """The real batches of one loader, each of which is read once."""

    def __init__(self, loader: DataLoader, read: Callable[[], Iterator[object]], watching: Watching) -> None:
        self.loader, self._read, self._watching = loader, read, watching
        self._iterator: Iterator[object] | None = None
        self.batches: list[Batch] = []
        self._miniatures: dict[int, object] = {}
        self.length = len(loader) if _has_length(loader) else None

    @property
    def is_large(self) -> bool:
        return any(batch.size > SMALL_BATCH for batch in self.batches)

    def has(self, position: int, least: int) -> bool:
        """Whether a real batch is to be had at this position. It is read if need be, and ``least`` always are."""
        while len(self.batches) <= position:
            is_full = len(self.batches) >= MOST_REAL_BATCHES or sum(b.size for b in self.batches) >= MOST_REAL_ELEMENTS
            if (is_full and len(self.batches) >= least) or len(self.batches) == self.length:
                return False
            if self._iterator is None:
                self._iterator = self._read()
            try:
                content, reading = self._watching(partial(call_out, next, self._iterator))
                self.batches.append(Batch(content, reading=reading))
            except StopIteration:
                self.length = len(self.batches)
        return True

    def real(self, position: int) -> object:
        return copied(self.batches[position % len(self.batches)].content)

    def miniature(self, position: int, space: Sizes) -> object:
        """Of one of the batches whose images have the size ``space``."""
        suited = [
            batch for batch in self.batches if any(e.shape[-len(space) :] == space for e in batch.entries.values())
        ]
        position %= len(suited)
        if position not in self._miniatures:
            self._miniatures[position] = miniature(suited[position].content, space)
        return copied(self._miniatures[position])


@dataclass(eq=False)
class Loop:
    """The passes that one line of the program makes over one loader, as far as the network was asked in them."""

    supply: Supply
    passes: list[Pass] = field(default_factory=list)

    @property
    def trains(self) -> bool:
        return any(each.trains for each in self.passes[:4])


class Loaders:
    """``serve`` is told of each batch as the program gets it, and ``reading`` is entered while one is made."""

    def __init__(
        self,
        patches: Patches,
        cuts: Cuts,
        watching: Watching,
        serve: Callable[[Batch], None],
        reading: Callable[[], AbstractContextManager[bool]],
        has_updated: Callable[[], bool],
    ) -> None:
        self._cuts, self._watching, self._serve, self._reading = cuts, watching, serve, reading
        self._supplies: dict[tuple[int, int | None], Supply] = {}
        self._loops: dict[tuple[Supply, str], Loop] = {}
        self._unanswered: dict[Pass, Loop] = {}
        self.least_steps = 1  # of an epoch
        self._has_updated = has_updated  # whether an optimiser has stepped
        self._upcoming: dict[DataLoader, tuple[Pass, _Peekable]] = {}
        self.has_cut = False
        patches.around(DataLoader, "__iter__", self._iterate)
        patches.around(ThreadDataLoader, "__iter__", lambda _, loader: DataLoader.__iter__(loader))

    @property
    def loops(self) -> list[Loop]:
        return [loop for loop in list(self._loops.values()) if loop.passes]

    def note_answer(self, asked: Pass) -> None:
        if loop := self._unanswered.pop(asked, None):
            loop.passes.append(asked)

    def scripts(self, loop: Loop) -> tuple[Script, ...]:
        """Those of its passes, in order. Any later pass is answered rightly."""
        if loop.trains:
            return TRAINING_SCRIPTS
        if not (loop.passes and loop.passes[0].is_sure):
            return (Script.RIGHT,)
        if self._miniature_space(loop):
            return (Script.RIGHT, *EVALUATION_SCRIPTS)
        return COSTLY_SCRIPTS if loop.supply.is_large or self._cuts == "none" else EVALUATION_SCRIPTS

    def is_done(self, loop: Loop) -> bool:
        return len(loop.passes) >= len(self.scripts(loop))

    def is_at_cut(self, loader: DataLoader) -> bool:
        """Whether its latest pass has no further batch, although the loader has."""
        if self._cuts == "none" or loader not in self._upcoming:
            return False
        this, contents = self._upcoming[loader]
        with self._reading():
            this.is_finished = contents.peek() is None
        this.is_open = not this.is_finished
        return this.is_finished and this.is_cut

    def _miniature_space(self, loop: Loop) -> Sizes | None:
        """The size of the images that may be made small, once the loop has been seen with real ones."""
        first = loop.passes[0] if loop.passes else None
        if self._cuts != "all" or first is None or first.inverts or first.saves or not loop.supply.is_large:
            return None
        if not first.spaces or not all(len(space) in MINIATURE_SIDES for space in first.spaces):
            return None
        return min(first.spaces)

    def _iterate(self, original: Callable[[DataLoader], Iterator[object]], loader: DataLoader) -> Iterator[object]:
        with self._reading() as is_outermost:
            if not is_outermost:
                return original(loader)
        key = id(loader.dataset), loader.batch_size
        if key not in self._supplies:
            self._supplies[key] = Supply(loader, lambda: original(_without_workers(loader)), self._watching)
        supply, location = self._supplies[key], own_location()
        loop = self._loops.setdefault((supply, location), Loop(supply))
        self._unanswered[started := Pass(loader, location)] = loop
        if self._cuts == "none":
            return _Iterator(loader, self._served(started, loop, original(_without_workers(loader))))
        return _Iterator(loader, self._served(started, loop, self._cut(started, loop)))

    def _served(self, this: Pass, loop: Loop, contents: Iterator[object]) -> Iterator[object]:
        scripts, last = self.scripts(loop), loop.passes[-1].served - 1 if loop.passes else 0
        this.is_first, upcoming = not loop.passes, _Peekable(contents)
        self._upcoming[this.loader] = this, upcoming
        has_evaluated = any(not each.trains for each in self.loops)
        if len(loop.passes) < len(scripts) and not (loop.trains and has_evaluated):
            this.script = scripts[len(loop.passes)]
        try:
            for position in count():
                with self._reading():
                    if (content := upcoming.take()) is None:
                        this.is_finished = True
                        return
                is_wrong = this.script is Script.WRONG or (this.script is Script.FIRST_WRONG and position == 0)
                is_wrong |= this.script is Script.LAST_WRONG and position == last
                this.served += 1
                read = loop.supply.batches[position : position + 1] if this.is_first else []
                reading = read[0].reading if read else Reading()
                self._serve(Batch(content, this, position, is_wrong, this.is_miniature, reading))
                yield content
        finally:
            this.is_open = False

    def _cut(self, this: Pass, loop: Loop) -> Iterator[object]:
        supply, earlier = loop.supply, len(loop.passes)
        yield from self._later(this, loop) if earlier else self._first(this, loop)
        this.is_cut = this.served != supply.length
        self.has_cut |= this.is_cut

    def _first(self, this: Pass, loop: Loop) -> Iterator[object]:
        """The real batches. Training then goes on with them, until its optimiser has been seen to step."""
        supply, position = loop.supply, 0
        while supply.has(position, least=2 if this.saves else 1):  # two cases may be written to one path
            yield supply.real(position)
            position += 1
        while this.trains and position != supply.length:
            if position >= (FIRST_EPOCH_STEPS if self._has_updated() else MOST_STEPS_TO_AN_UPDATE):
                return
            yield self._again(this, loop, position)
            position += 1

    def _later(self, this: Pass, loop: Loop) -> Iterator[object]:
        supply = loop.supply
        if loop.trains and len(loop.passes) >= EPOCHS_LIKE_THE_FIRST and self._has_updated():
            length = self.least_steps
        elif loop.trains:
            length = loop.passes[0].served
        else:
            length = MINIATURE_PASS if self._miniature_space(loop) else loop.passes[0].served
        positions = range(min(max(length, 1), supply.length or length))
        for position in reversed(positions) if this.script is Script.LAST_WRONG else positions:
            yield self._again(this, loop, position)

    def _again(self, this: Pass, loop: Loop, position: int) -> object:
        if space := self._miniature_space(loop):
            this.is_miniature = self.has_cut = True
            return loop.supply.miniature(position, space)
        return loop.supply.real(position)


class _Peekable:
    """Gives ``None`` at its end."""

    def __init__(self, contents: Iterator[object]) -> None:
        self._contents, self._ahead = contents, list[object]()

    def peek(self) -> object:
        self._ahead = self._ahead or [call_out(next, self._contents, None)]
        return self._ahead[0]

    def take(self) -> object:
        self.peek()
        return self._ahead.pop()


class _Iterator:
    """A generator with the length that torch's own iterators have."""

    def __init__(self, loader: DataLoader, batches: Iterator[object]) -> None:
        self._loader, self._batches = loader, batches

    def __iter__(self) -> _Iterator:
        return self

    def __next__(self) -> object:
        return call_out(next, self._batches)

    def __len__(self) -> int:
        return call_out(len, self._loader)


def _has_length(loader: DataLoader) -> bool:
    with suppress(TypeError, NotImplementedError):
        return isinstance(loader.dataset, Sized) and call_out(len, loader) >= 0
    return False


def _without_workers(loader: DataLoader) -> DataLoader:
    """Workers would read many batches ahead. They stay where the data set may depend on them."""
    alone = copy(loader)
    vars(alone).update(pin_memory=False)
    start = getattr(loader.worker_init_fn, "func", loader.worker_init_fn)
    only_seeds = start is None or str(getattr(start, "__module__", "")).startswith(("monai.", "lightning"))
    if only_seeds and not isinstance(loader.dataset, IterableDataset):
        vars(alone).update(num_workers=0, timeout=0, prefetch_factor=None, persistent_workers=False)
    return alone
