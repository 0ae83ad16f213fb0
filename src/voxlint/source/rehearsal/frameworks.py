"""Fits the loops of Lightning and Ignite, and so of MONAI's engines and bundles, to a rehearsal's short passes."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from importlib import import_module
from math import inf
from typing import TYPE_CHECKING, Any

from voxlint.runtime.patches import Patches

if TYPE_CHECKING:
    from voxlint.source.rehearsal.rehearsal import Rehearsal

_OF_GPUS = ("devices", "gpus", "strategy", "num_nodes", "sync_batchnorm", "precision", "plugins")
LIGHTNING_STEPS = 2  # of an epoch


def fit_frameworks(patches: Patches, rehearsal: Rehearsal) -> None:
    for package in ("pytorch_lightning", "lightning.pytorch"):
        patches.around_import(f"{package}.trainer.trainer:Trainer.__init__", partial(_trainer, rehearsal, package))
    patches.around_import("ignite.engine.engine:Engine.run", partial(_run_engine, rehearsal))


def _trainer(rehearsal: Rehearsal, package: str, original: Callable[..., None], this: Any, **kwargs: Any) -> None:
    """Lightning's trainer on the CPU. It validates only after as many steps as it expects, so it is told of the cut."""

    class Watcher(import_module(package).Callback):  # type: ignore[misc]
        def on_train_epoch_end(self, trainer: Any, _: object) -> None:
            left = inf if trainer.max_epochs in (None, -1) else trainer.max_epochs - trainer.current_epoch - 1
            if rehearsal.skips(left * LIGHTNING_STEPS):
                trainer.should_stop = True

        def on_validation_end(self, trainer: Any, _: object) -> None:
            rehearsal.listener.read_values(trainer.callback_metrics, are_means=True)

        on_test_end = on_validation_end

    given = kwargs.get("callbacks") or []
    settings = {name: value for name, value in kwargs.items() if name not in _OF_GPUS}
    settings.update(accelerator="cpu", devices=1, num_sanity_val_steps=0)
    settings.update(callbacks=[*(given if isinstance(given, list) else [given]), Watcher()])
    if rehearsal.cuts != "none" and not kwargs.get("fast_dev_run"):
        rehearsal.loaders.least_steps = LIGHTNING_STEPS
        settings.update(limit_train_batches=LIGHTNING_STEPS, val_check_interval=1.0, check_val_every_n_epoch=1)
        settings.update(min_epochs=None, min_steps=None)
    rehearsal.no_gpu.uses_autocast |= "16" in str(kwargs.get("precision"))
    original(this, **settings)


def _run_engine(rehearsal: Rehearsal, original: Callable[..., object], engine: Any, *args: Any, **kwargs: Any) -> Any:
    """Ignite starts a loader again that ends before its length, so the epoch is ended with it."""
    events, steps = import_module("ignite.engine").Events, [rehearsal.steps_taken]

    def after_iteration(_: object) -> None:
        if rehearsal.loaders.is_at_cut(engine.state.dataloader):
            engine.terminate_epoch()

    def after_epoch(_: object) -> None:
        state, taken = engine.state, rehearsal.steps_taken - steps.pop()
        steps.append(rehearsal.steps_taken)
        if not taken:
            rehearsal.listener.read_values(state.metrics, are_means=True)
        elif state.max_epochs and rehearsal.skips(taken * max(state.max_epochs - state.epoch - 1, 0)):
            state.epoch = state.max_epochs - 1

    with (
        engine.add_event_handler(events.ITERATION_COMPLETED, after_iteration),
        engine.add_event_handler(events.EPOCH_COMPLETED, after_epoch),
    ):
        return original(engine, *args, **kwargs)
