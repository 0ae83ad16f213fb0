"""Runs the examples in the checks' docstrings."""

import ast
from importlib.util import find_spec
from pathlib import Path

import pytest
from pipeline_tools import skip_without_its_reader

from voxlint.analysis.geometry.alignment import Alignment
from voxlint.api import training_arguments
from voxlint.checks import catalog
from voxlint.engine import plan


def report_of(example):
    return run_statements(ast.parse(catalog.PRELUDE + example))


def run_statements(module):
    """The value of the last statement, which is an expression."""
    namespace = {}
    *setup, last = module.body
    exec(compile(ast.Module(setup, []), "<example>", "exec"), namespace)
    return eval(compile(ast.Expression(last.value), "<example>", "eval"), namespace)


def prepare_bad_example(code, monkeypatch, request):
    """Bring about what a few faults need and their examples cannot show, such as another release of MONAI."""
    skip_without_its_reader(code)
    if code == "untested-version":
        monkeypatch.setattr(plan, "MONAI_VERSION", (1, 7))
    if code == "internal-error":
        request.applymarker(pytest.mark.internal_error)
        monkeypatch.setattr(Alignment, "events", None)
    if code == "beyond-gpu-memory":
        monkeypatch.setattr(training_arguments, "gpu_bytes", lambda model: 2**20)
    if code == "missing-reader":
        if find_spec("itk"):
            pytest.skip("ITK reads the example's format")
        Path("scan.mha").write_text("ObjectType = Image\n")
