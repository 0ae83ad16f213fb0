"""Switches experiment trackers off, or keeps them on the private disk, by their own settings."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from functools import partial
from inspect import signature
from pathlib import Path

from voxlint.runtime.patches import Patches

TRACKERS = frozenset(("wandb", "mlflow", "comet_ml", "neptune", "neptune_scale", "clearml"))


def keep_trackers_local(patches: Patches, folder: Path) -> None:
    store = (folder / "mlruns").as_uri()
    os.environ.update(
        WANDB_MODE="disabled",
        WANDB_ERROR_REPORTING="false",
        MLFLOW_TRACKING_URI=store,
        MLFLOW_REGISTRY_URI=store,
        MLFLOW_ALLOW_FILE_STORE="true",
        MLFLOW_DISABLE_TELEMETRY="true",
        COMET_START_ONLINE="0",
        COMET_AUTO_LOG_DISABLE="1",
        NEPTUNE_MODE="debug",
        CLEARML_OFFLINE_MODE="1",
    )
    for name in ("MLFLOW_RUN_ID", "MLFLOW_EXPERIMENT_ID"):  # which the local store lacks
        os.environ.pop(name, None)
    # A program's own arguments, and its own changes to the environment, would win over those settings.
    arguments: dict[str, dict[str, object]] = {
        "wandb:init": {"mode": "disabled"},
        "mlflow.tracking._tracking_service.utils:set_tracking_uri": {"uri": store},
        "mlflow.tracking._model_registry.utils:set_registry_uri": {"uri": store},
        "mlflow.tracking.client:MlflowClient.__init__": {"tracking_uri": store, "registry_uri": store},
        "comet_ml:start": {"online": False},
        "comet_ml:Experiment.__init__": {"disabled": True},
        "neptune:Run.__init__": {"mode": "debug"},
        "neptune_scale:Run.__init__": {"mode": "disabled"},
        "clearml:Task.set_offline": {"offline_mode": True},
    }
    for target, forced in arguments.items():
        patches.around_import(target, partial(_with_arguments, forced))
    updates = "clearml.utilities.check_updates:CheckPackageUpdates.check_new_package_available"
    for target in ("wandb:login", "comet_ml:login", updates):
        patches.around_import(target, lambda *_, **__: None)
    patches.around_import("mlflow.tracking._tracking_service.utils:get_tracking_uri", lambda _: store)


def _with_arguments(
    forced: Mapping[str, object], original: partial[object], /, *args: object, **kwargs: object
) -> object:
    function: Callable[..., object] = original.args[0]
    call = signature(function).bind_partial(*args, **kwargs)
    call.arguments.update(forced)
    return original(*call.args, **call.kwargs)
