"""Threads share a random step, so that one case's image and label may get different draws.

A random step keeps its draw in its own attributes while it works through its keys. With `use_thread_workers=True`,
a `ThreadDataLoader`'s workers all call that one object, and each overwrites the others' draws. It happens only now and
then, and nothing raises.

Bad:
    turns = monai.data.Dataset([pair] * 4, T.Compose([load, T.RandRotate90d(keys, prob=0.5)]))
    check_dataset(monai.data.ThreadDataLoader(turns, num_workers=2, use_thread_workers=True))
Good:
    turns = monai.data.Dataset([pair] * 4, T.Compose([load, T.RandRotate90d(keys, prob=0.5)]))
    check_dataset(monai.data.ThreadDataLoader(turns, num_workers=2))
"""

from __future__ import annotations

from collections.abc import Iterator

from voxlint.analysis.datasets.loader import THREADS, Loader
from voxlint.model.finding import Finding
from voxlint.model.wording import quoted


def find(loader: Loader) -> Iterator[Finding]:
    if loader.workers.start != THREADS or loader.workers.number < 2:
        return
    if step := next((step for step in loader.steps if step.random and step.spatial and len(step.keys) > 1), None):
        message = (
            f"{step}, is shared by {loader.workers.number} threads, so {quoted(step.keys)} may get different draws"
        )
        fix = "leave use_thread_workers off, or use one worker"
        yield Finding("racing-threads", "warning", step.keys, step.index, (), message, fix, of_pipeline=True)
