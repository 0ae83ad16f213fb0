"""Really runs one case, and picks the arrays to picture before and after."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from monai.transforms import Compose

from voxlint.replay.overlay import Panel, Preview, panel
from voxlint.replay.real_run import in_worker, run_case
from voxlint.runtime.errors import obstacle, public_error_text

if TYPE_CHECKING:
    from voxlint.report.report import Report

_MOST_PATCHES = 2

Item = Mapping[Hashable, Any]


def preview(report: Report, case: int | None, seed: int) -> Preview:
    if case is None:
        finishing = (number for number in (report.shown_case, *range(len(report.cases))) if _finishes(report, number))
        case = next(finishing, report.shown_case)
    _require_runnable(report, case)
    return Preview(f"case {case}", in_worker(partial(_rows, case, seed), report))


def _finishes(report: Report, case: int) -> bool:
    return case < len(report.cases) and bool(report.cases[case].outputs)


def _rows(case: int, seed: int, report: Report) -> list[list[Panel]]:
    inputs = report.cases[case].inputs
    labels = [key for key, role in report.roles.items() if role.name == "label"]
    # Pictures and scans are stored column first.
    transposed = any(i.files and i.header and (i.header.transposed or i.header.located) for i in inputs.values())
    rows: dict[Hashable, list[Panel]] = {}
    for title, items in _stages(report, case, seed):
        for label in rows or [key for key in labels if key in inputs or key in items[0]] or [None]:
            panels = []
            for number, item in enumerate(items):
                name = f"{title}, patch {number}" if len(items) > 1 else title
                panels.append(panel(name, item, _image_key(report, item, label, labels), label, transposed))
            panels.sort(key=lambda each: not each.shows_label)
            rows.setdefault(label, []).extend(panels[:_MOST_PATCHES])
    return list(rows.values())


def _require_runnable(report: Report, case: int) -> None:
    if report.subject.transform is None:
        raise ValueError("preview() runs a pipeline, but this report is of a data set whose pipeline is not visible")
    if not 0 <= case < len(report.cases):
        raise IndexError(f"there is no case {case}; the report has {len(report.cases)}, numbered from 0")
    inputs = report.cases[case].inputs
    if not report.subject.samples or any(i.header and i.header.format == "spec" for i in inputs.values()):
        raise ValueError("preview() needs voxels, and a Spec has none; check a sample of real files or arrays")


def _stages(report: Report, case: int, seed: int) -> Iterator[tuple[str, list[Item]]]:
    """The loaded case, then its outputs. Both draws are shown, as a step that always fires can hide a fault too."""
    inputs = list(report.cases[case].inputs)

    def run(always: bool, load_only: bool = False) -> list[Item]:
        done = run_case(
            report.subject, case, seed, always, through=partial(_loaded, keys=inputs) if load_only else None
        )
        if done.error is not None:
            why = obstacle(done.error) or f"the pipeline raises {public_error_text(done.error)}"
            raise RuntimeError(f"cannot preview case {case}, because {why}") from done.error
        return list(_items(done.item)) or [{}]

    yield "before", run(False, load_only=True)
    if any(step.random for step in report.steps):
        yield f"after (seed {seed})", run(False)
        yield "after (prob=1)", run(True)
    else:
        yield "after", run(False)


def _loaded(pipeline: Any, sample: Any, keys: Sequence[Hashable]) -> Any:
    """Run the leading steps, for as long as an input is still a path."""
    steps = pipeline.flatten().transforms if isinstance(pipeline, Compose) else [pipeline]
    for step in steps:
        if isinstance(sample, Mapping):
            done = any(map(_is_image, sample.values())) and all(_is_image(sample[k]) for k in keys if k in sample)
        else:
            done = _is_image(sample) or any(isinstance(item, Mapping) for item in _parts(sample))
        if done:
            break
        sample = step(sample)
    return sample


def _parts(output: object) -> Sequence[Any]:
    return output if isinstance(output, list | tuple) else ()


def _items(output: object) -> Iterator[Item]:
    """The dictionaries in an output, with only their images."""
    if isinstance(output, Mapping):
        yield {key: value for key, value in output.items() if _is_image(value)}
    elif _is_image(output):
        yield {"image": output}
    for part in _parts(output):
        yield from _items(part)


def _is_image(value: object) -> bool:
    return isinstance(value, np.ndarray | torch.Tensor) and value.ndim >= 2


def _image_key(report: Report, item: Item, label: Hashable, labels: Sequence[Hashable]) -> Hashable:
    """The image whose name is nearest to the label's, as ``moving_image`` is to ``moving_label``."""

    def fitness(key: Hashable) -> tuple[bool, int]:
        role = report.roles.get(key)
        shared = SequenceMatcher(None, str(key), str(label)).find_longest_match().size
        same_suffix = str(key)[-1:].isdigit() and str(key)[-1:] == str(label)[-1:]
        return (role is None or role.name == "image", (shared if shared > 2 else 0) + same_suffix)

    return max((key for key in item if key not in labels), key=fitness, default=None)
