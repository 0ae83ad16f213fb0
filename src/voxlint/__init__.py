"""voxlint finds what will break in a MONAI pipeline, where, and how to fix it."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from voxlint.version import __version__ as __version__
from voxlint.version import too_old

if TYPE_CHECKING:
    from voxlint.api.comparison import compare_pipelines
    from voxlint.api.datasets import check_dataset
    from voxlint.api.pipeline import assert_pipeline, check_pipeline
    from voxlint.api.training import check_training
    from voxlint.model.finding import Finding, PipelineWarning
    from voxlint.model.spec import Spec
    from voxlint.report.report import Report
    from voxlint.rules.custom import register_rule
    from voxlint.source.check_program import check_program

__all__ = [
    "Finding",
    "PipelineWarning",
    "Report",
    "Spec",
    "assert_pipeline",
    "check_dataset",
    "check_pipeline",
    "check_program",
    "check_training",
    "compare_pipelines",
    "register_rule",
]

# Imported on first use, so that the command line starts without torch.
_HOMES = {
    "Finding": "model.finding",
    "PipelineWarning": "model.finding",
    "Report": "report.report",
    "Spec": "model.spec",
    "assert_pipeline": "api.pipeline",
    "check_dataset": "api.datasets",
    "check_pipeline": "api.pipeline",
    "check_program": "source.check_program",
    "check_training": "api.training",
    "compare_pipelines": "api.comparison",
    "register_rule": "rules.custom",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'voxlint' has no attribute {name!r}")
    if advice := too_old():
        raise ImportError(advice)
    globals()[name] = getattr(import_module(f"voxlint.{_HOMES[name]}"), name)
    return globals()[name]
