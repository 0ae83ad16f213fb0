"""Sets up the stand-ins in a program's process, and records what the program does with them."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import inf
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import torch
from monai.transforms import Compose, TraceableTransform
from torch import nn
from torch.utils.data import DataLoader

from voxlint.model.names import KeyRoles
from voxlint.model.wording import counted
from voxlint.runtime.errors import require_theirs
from voxlint.runtime.patches import Patches
from voxlint.source.rehearsal.batches import Batch, Pass, Script, copied
from voxlint.source.rehearsal.checkpoints import Checkpoints
from voxlint.source.rehearsal.epochs import cut_epochs
from voxlint.source.rehearsal.frameworks import fit_frameworks
from voxlint.source.rehearsal.loaders import Loaders
from voxlint.source.rehearsal.losses import Losses
from voxlint.source.rehearsal.missing_weights import MissingWeights
from voxlint.source.rehearsal.networks import Call, NetworkFailed, Networks, is_loss, is_network
from voxlint.source.rehearsal.no_gpu import NoGpu
from voxlint.source.rehearsal.observer import Observer
from voxlint.source.rehearsal.offline import go_offline
from voxlint.source.rehearsal.predictions.writes import Writes
from voxlint.source.rehearsal.provenance import Provenance
from voxlint.source.rehearsal.scores import Listener, Score
from voxlint.source.rehearsal.steps import WATCHED_PASSES, Steps
from voxlint.source.running.launch import Cuts
from voxlint.source.running.origins import Origins, own_location

FEW_STEPS = 200  # that are run rather than skipped, unless the batches are large
LEAST_STEPS = 8
MOST_FURTHER_STEPS = 1000  # once enough has been seen
# How long training goes on for a validation that has not come, and for the later ones. A step takes milliseconds.
STEPS_TO_VALIDATION, STEPS_FOR_VALIDATIONS = 1200, 2100


class Settings(NamedTuple):
    labels: Sequence[Hashable] | None = None
    cuts: Cuts = "all"
    shows_output: bool = False  # what the program prints of made-up answers
    trains: bool = True  # or else the program is stopped at its first backward pass
    needs_weights: bool = True  # or else a weights file that is missing gets a stand-in


@dataclass
class Modes:
    """Where a network that has dropout or batch normalisation was in the wrong mode."""

    trained_in_evaluation: dict[nn.Module, str] = field(default_factory=dict)
    trained: set[nn.Module] = field(default_factory=set)  # in training mode
    evaluated: set[nn.Module] = field(default_factory=set)  # in evaluation mode, with no gradient


class Rehearsal:
    """``stop`` gets what the program was about to do, or an exception that it has met. It does not return.

    ``answers`` is a folder in which each process leaves a file once it has answered for a network.
    """

    def __init__(
        self,
        patches: Patches,
        origins: Origins,
        stop: Callable[[str | BaseException], NoReturn],
        settings: Settings,
        answers: Path,
    ) -> None:
        self._origins, self._stop, self._settings, self._answers = origins, stop, settings, answers
        self.cuts, self.modes, self.made_loaders = settings.cuts, Modes(), list[DataLoader]()
        self.latest_batch: Batch | None = None
        self.latest_call: Call | None = None
        self.has_skipped = self.has_guessed = False  # epochs; an answer that is not the label
        self.failed_loss: tuple[nn.Module, Sequence[object]] | None = None  # with what it was given
        self.certain_error: Exception | None = None  # one that no stand-in can have brought about
        self.own_error: Exception | None = None
        self._answered: Pass | None = None
        self._stop_after, self._steps_at_serving = inf, 0  # counts of steps
        self._lock, self._provenance = threading.RLock(), Provenance()
        self.losses = Losses()
        self.observer = Observer(patches, self._provenance, self.losses, self._fail)
        self.no_gpu = NoGpu(patches)
        self.steps = Steps(self._arrived, withholds=settings.cuts == "all")
        self.steps.watch(patches)
        self.networks = Networks(self._provenance, KeyRoles(settings.labels), self.steps.reached)
        self.writes = Writes(patches)
        self.loaders = Loaders(
            patches,
            settings.cuts,
            self.writes.watch,
            self._serve,
            self._reading,
            lambda: bool(self.steps.stepped),
        )
        self.missing_weights = MissingWeights(patches, self._may_make_up_weights)
        self.checkpoints = Checkpoints(patches, self._played_weights, self.missing_weights)
        self.listener = Listener(patches, self._hear)
        patches.around(nn.Module, "_call_impl", self._call)
        patches.around(DataLoader, "__init__", self._note_loader)
        patches.around(Compose, "__call__", self._transform)
        patches.around(TraceableTransform, "pop_transform", self._invert)
        cut_epochs(patches, self)
        fit_frameworks(patches, self)

    @property
    def steps_taken(self) -> int:
        return self.steps.count

    @property
    def has_cut(self) -> bool:
        return self.has_skipped or self.loaders.has_cut

    @property
    def is_in_light_step(self) -> bool:
        """Whether the program is at work on a miniature, or with weights that got no gradient."""
        batch, call = self.latest_batch, self.latest_call
        if not (batch and batch.of):
            return False
        is_under_way = (
            self._is_in_training_loop(batch.of) and self.steps.count == self._steps_at_serving
        )  # a loader may read ahead
        if batch.of.is_finished and not is_under_way:
            return False
        return batch.is_miniature or bool(batch.of.trains and call and not call.has_gradients)

    def _is_in_training_loop(self, asked: Pass) -> bool:
        return any(loop.trains and loop.supply.loader.dataset is asked.loader.dataset for loop in self.loaders.loops)

    @property
    def awaits_validation(self) -> bool:
        """Whether the program has trained, and has a further data set, but has not evaluated since."""
        loops = self.loaders.loops
        if not self.steps.count or any(loop.passes[0].steps_before for loop in loops if not loop.trains):
            return False
        trained = {id(loop.supply.loader.dataset) for loop in loops if loop.trains}
        return any(id(loader.dataset) not in trained for loader in self.made_loaders)

    def skips(self, steps: float) -> bool:
        """Whether so many further steps of training are to be left out."""
        loops = self.loaders.loops
        is_cheap = steps <= FEW_STEPS and not any(loop.supply.is_large for loop in loops)
        if not steps or is_cheap or not self._has_seen_enough():
            return False
        self.has_skipped, self._stop_after = True, inf
        return True

    def _has_seen_enough(self) -> bool:
        """Whether further epochs would show nothing new, or would take too long to."""
        loops, count = self.loaders.loops, self.steps.count
        if self.cuts == "none" or count < (LEAST_STEPS if self.steps.stepped else WATCHED_PASSES):
            return False
        if validations := [loop for loop in loops if not loop.trains and loop.passes[0].steps_before]:
            return any(map(self.loaders.is_done, validations)) or count >= STEPS_FOR_VALIDATIONS
        if self.awaits_validation:
            return count >= STEPS_TO_VALIDATION
        return all(self.loaders.is_done(loop) for loop in loops if loop.trains) or count >= FEW_STEPS

    def _note_loader(self, original: Callable[..., None], loader: DataLoader, *args: object, **kwargs: object) -> None:
        original(loader, *args, **kwargs)
        self.made_loaders.append(loader)
        self._origins.note(loader)

    @contextmanager
    def _reading(self) -> Iterator[bool]:
        """While a batch is made. Gives whether the program itself has asked for it.

        It is stopped at an exception, and so kept from a clean-up that may remove what the check needs.
        """
        with self.observer.paused() as is_outermost:
            try:
                yield is_outermost
            except Exception as error:
                if is_outermost:
                    self.certain_error = error
                    self._stop(error)
                raise

    @contextmanager
    def _own_work(self) -> Iterator[None]:
        """What is raised in here is voxlint's fault, unless a network has raised it."""
        with self.observer.paused():
            try:
                yield
            except NetworkFailed as failure:
                self.certain_error = failure.error if failure.is_of_batch else None
                raise failure.error from failure.error.__cause__
            except Exception as error:
                self._fail(error)

    def _fail(self, error: Exception) -> NoReturn:
        self.own_error = error
        self._stop(error)

    def _serve(self, batch: Batch) -> None:
        with self._own_work():
            self.latest_batch, self._steps_at_serving = batch, self.steps.count
            self._provenance.start(batch)
            self.losses.start(batch)
        if self.steps.count > self._stop_after:
            self._stop("it trains on in a loop that cannot be cut short")
        if self._stop_after == inf and batch.of and not batch.position and self._has_seen_enough():
            self._stop_after = self.steps.count + MOST_FURTHER_STEPS

    def _transform(self, original: Callable[..., object], pipeline: Compose, *args: object, **kwargs: object) -> object:
        """A case that the program has loaded by a pipeline, without a loader, counts as a batch of one."""

        def run() -> object:
            self.writes.note_pipeline(pipeline, args[0] if args else None)
            return original(pipeline, *args, **kwargs)

        with self.observer.paused() as is_outermost:  # a transform may be made of modules
            if not is_outermost:
                return run()
            made, reading = self.writes.watch(run)
        for path in reading.files:
            self.writes.note_read_by_hand(path)
        if reading.files:
            with self._own_work():
                self.latest_batch = Batch(copied(made, lambda entry: entry[None]), reading=reading)
                self._provenance.start(self.latest_batch)
        return made

    def _invert(self, original: Callable[..., object], *args: object, **kwargs: object) -> object:
        if self._answered:
            self._answered.inverts = True
        return original(*args, **kwargs)

    def _call(self, original: Callable[..., object], module: nn.Module, *args: object, **kwargs: object) -> object:
        if self.observer.is_paused or (self.observer.is_in_module and not self.steps.is_optimised(module)):
            return original(module, *args, **kwargs)
        if is_loss(module):
            return self._call_loss(original, module, args, kwargs)
        with self._own_work():
            has_weights = is_network(module)
            call = self._answer(module, args, kwargs) if has_weights else None
        if call:
            return call.returned
        with self.observer.in_module(has_weights):
            return original(module, *args, **kwargs)

    def _call_loss(self, original: Callable[..., object], loss: nn.Module, args: Any, kwargs: Any) -> object:
        with self.observer.in_module(True):
            try:
                return original(loss, *args, **kwargs)
            except Exception as error:
                require_theirs(error)
                self.failed_loss = loss, (*args, *kwargs.values())
                raise

    def _answer(self, module: nn.Module, args: Any, kwargs: Any) -> Call | None:
        with self._lock:
            scans, casts = self.writes.read_by_hand, self.no_gpu.uses_autocast
            call = self.networks.call(module, (args, kwargs), self.latest_batch, scans, casts)
            if call is None:
                return None
            if self.latest_call is None:
                go_offline()
                self._answers.mkdir(exist_ok=True)
                (self._answers / str(os.getpid())).touch()
                self.listener.is_muted = not self._settings.shows_output
            self.latest_call = call
            self.listener.show_progress(self._progress)
            self.has_guessed |= call.aim is None and call.batch is not None
            if not (module.training or torch.is_grad_enabled()):
                self.modes.evaluated.add(module)
            if call.batch and call.batch.of:
                self._note_answer(call, call.batch, call.batch.of)
            self.losses.note(call)
            self.writes.predicted(call.batch, call.aim, trains=module.training and torch.is_grad_enabled())
            return call

    def _progress(self) -> str:
        doing = "training" if torch.is_grad_enabled() else "evaluating"
        return f"rehearsing: {doing} at {own_location() or 'a library'}, after {counted(self.steps.count, 'step')}"

    def _note_answer(self, call: Call, batch: Batch, asked: Pass) -> None:
        if not asked.answers:
            asked.steps_before = self.steps.count
            self.loaders.note_answer(asked)
        self._answered = asked
        asked.answers += 1
        asked.running_scores.update(asked.scores)
        asked.scores.clear()
        if call.space is not None and not batch.is_miniature:
            asked.spaces.add(call.space)
        if call.aim is None or not call.aim.is_label:
            asked.has_doubt = True
            return
        target = call.aim.target
        asked.is_shifted = asked.script is Script.SHIFTED and bool(call.network.is_exclusive)
        asked.targets.add((call.network.module, target.key))
        asked.has_doubt |= not call.aim.is_only or (target.holds_classes and not target.is_plain)
        asked.has_doubt |= call.aim.head.activation.name == "unknown"
        if target.holds_classes and not (asked.trains or batch.is_miniature):
            asked.class_count, asked.is_dense = target.channels, bool(target.space)
            asked.classes.update({(batch.position, item): held for item, held in enumerate(target.classes)})

    def note_returned(self, values: Mapping[Any, object]) -> None:
        """Take what a program that is a function returns for scores, if its last answers were right."""
        if self._answered and self._answered.script is Script.RIGHT:
            self.listener.read_values(values)

    def _hear(self, score: Score) -> None:
        if self._answered and score.kind == "loss":
            self._answered.shows_loss = True
        elif self._answered:
            scores, key = self._answered.scores, (score.location, score.name)
            scores[key] = score if score.is_mean else scores.get(key, score)

    def _arrived(self, total: object, calls: Sequence[Call]) -> None:
        """After each backward pass."""
        with self._own_work():
            self.losses.finish(total, calls)
            for call in calls:
                if call.batch and call.batch.of:
                    call.batch.of.trains = True
                module = call.network.module
                if call.in_training_mode:
                    self.modes.trained.add(module)
                elif module in self.modes.trained | self.modes.evaluated and call.network.layers_with_modes:
                    self.modes.trained_in_evaluation.setdefault(module, own_location())
                call.returned, call.gradients = None, ()  # which would keep each other alive
        if not self._settings.trains or self.missing_weights.files:
            self._stop("it trains")

    def _may_make_up_weights(self) -> bool:
        return not (self._settings.needs_weights or self.steps.count or self.observer.is_paused)

    def _played_weights(self) -> set[int]:
        return {weight.data_ptr() for each in self.networks.all if each.is_played for weight in each.weights}
