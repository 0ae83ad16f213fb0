"""A step changes the data list or the cache itself, so that each epoch starts from the last one's result.

A step of your own that writes into the dictionary that it is given writes into the data list. Steps that work in place,
some of MONAI's among them, change arrays that the list holds, and a `CacheDataset`'s too under `copy_cache=False`.
voxlint runs one case twice, and says nothing where both epochs give the same.

Bad:
    def darken(case):
        case["image"] = case["image"] / 2
        return case

    check_pipeline([darken], None, [{"image": torch.ones(1, 8, 8)}])
Good:
    def darken(case):
        return {**case, "image": case["image"] / 2}

    check_pipeline([darken], None, [{"image": torch.ones(1, 8, 8)}])
"""

from __future__ import annotations

from collections.abc import Iterator

from torch.utils.data import Subset

from voxlint.analysis.datasets.items import changed_by_reading, is_stream
from voxlint.analysis.datasets.loader import Loader
from voxlint.analysis.datasets.second_epoch import Epochs
from voxlint.model.finding import Finding
from voxlint.model.wording import quoted
from voxlint.runtime.calls import in_worker


def find(subject: Epochs | Loader) -> Iterator[Finding]:
    return _by_a_step(subject) if isinstance(subject, Epochs) else _by_the_dataset(subject)


def _by_the_dataset(loader: Loader) -> Iterator[Finding]:
    dataset = loader.dataset
    while isinstance(dataset, Subset):
        dataset = dataset.dataset
    is_own = loader.is_read and hasattr(dataset, "__dict__") and not is_stream(dataset) and in_worker()
    is_sound = bool(loader.cases and loader.cases[0].outputs)
    if is_own and is_sound and loader.workers.keep_changes and (name := changed_by_reading(dataset, 0)):
        message = f"reading an item changes the {type(dataset).__name__}'s {name} in place, so each epoch gives another"
        fix = "copy the entry before it is changed: dict(entry) for a dictionary, .copy() or .clone() for an array"
        yield Finding("changed-in-place", "warning", (), None, (), message, fix, of_pipeline=True)


def _by_a_step(epochs: Epochs) -> Iterator[Finding]:
    if (found := epochs.changed_in_place()) is None:
        return
    effect = "the second epoch raises" if found.raises else f"each epoch gives another {quoted(found.keys)}"
    message = f"{found.step}, changes the {'cache' if found.in_cache else 'data list'} in place, so {effect}"
    if found.in_cache:
        fix = "leave copy_cache=True"
    elif found.step.rule:
        fix = "use a CacheDataset, which hands out copies, or clone the arrays in a first step"
    else:
        fix = "start with data = dict(data), and give back new arrays in place of changing those that it is given"
    yield Finding(
        "changed-in-place",
        "error" if found.raises else "warning",
        found.keys,
        found.step.index,
        (),
        message,
        fix,
        (),
        found.raises,
        of_pipeline=True,
    )
