"""A loader's workers repeat each other's random draws, or those of the last epoch.

Each worker gets a copy of the data set, with the generators that its steps hold. torch reseeds only the global ones.
MONAI's `worker_init_fn` reseeds the rest, unless another is passed in its place, and it stops at the first object that
has a `set_random_state`: it does not reach the steps of a `SmartCacheDataset` or a `ShuffleBuffer`. Training then sees
the same few augmentations again and again.

Bad:
    flips = monai.data.Dataset([pair] * 4, T.Compose([load, T.RandFlipd(keys, prob=0.5)]))
    check_dataset(torch.utils.data.DataLoader(flips, num_workers=2))
Good:
    flips = monai.data.Dataset([pair] * 4, T.Compose([load, T.RandFlipd(keys, prob=0.5)]))
    check_dataset(monai.data.DataLoader(flips, num_workers=2))
"""

from __future__ import annotations

from collections.abc import Iterator
from types import ModuleType
from typing import Any

from monai.data.utils import worker_init_fn
from monai.transforms import Randomizable

from voxlint.analysis.datasets.loader import Loader
from voxlint.analysis.datasets.loader_workers import Repeats, repeats_among, repeats_in_items, sources_in
from voxlint.engine.plan import PlanStep
from voxlint.model.finding import Finding
from voxlint.model.wording import listed
from voxlint.runtime.errors import error_text, obstacle, require_theirs

CODE = "repeated-draws"
_RESEED = "dataset.transform.set_random_state(seed=torch.initial_seed() % 2**32)"


def find(loader: Loader) -> Iterator[Finding]:
    if loader.dataset is None or not loader.workers.are_processes:
        return
    steps = {id(source): step for step in reversed(_drawing(loader)) for source in _sources(loader, step)}
    try:
        sources = [source for step in _drawing(loader) for source in _sources(loader, step)]
        repeats = repeats_in_items(loader) if loader.is_read else repeats_among(loader, sources)
    except Exception as error:
        require_theirs(error)
        why = obstacle(error) or f"it raises {error_text(error)}"
        message = "the workers' draws were not checked, since worker_init_fn could not be run here"
        yield Finding(
            CODE,
            "note",
            (),
            None,
            (),
            message,
            "compare two epochs of the loader",
            (why,),
            of_pipeline=True,
            is_gap=True,
        )
        return
    if repeats:
        yield _finding(loader, repeats, [steps[id(each)] for each in repeats.sources if id(each) in steps])


def _drawing(loader: Loader) -> list[PlanStep]:
    store = loader.pipeline and loader.pipeline.store
    after = loader.steps[store.steps if store and store.whole else 0 :]
    return [step for step in after if step.random and step.name == type(step.original).__name__]


def _sources(loader: Loader, step: PlanStep) -> list[Any]:
    if loader.pipeline and loader.pipeline.seeders:
        return list(loader.pipeline.seeders)
    if isinstance(step.original, Randomizable):
        return [step.original]
    if step.within:  # its container draws
        holders = sources_in(loader.pipeline and loader.pipeline.transform)
        return [holder for holder in holders if type(holder).__name__ == step.within]
    return [] if step.rule else sources_in(step.original)


def _finding(loader: Loader, repeats: Repeats, steps: list[PlanStep]) -> Finding:
    first = min(steps, key=lambda step: step.index, default=None)
    where = listed(["every worker"] * repeats.in_workers + ["every epoch"] * repeats.in_epochs)
    source = repeats.sources[0]
    is_monai = any(isinstance(each, Randomizable) for each in repeats.sources)
    name = source.__name__ if isinstance(source, ModuleType) else f"the data set's {type(source).__name__}"
    message = f"{f'{first},' if first else name} draws the same numbers in {where}"
    if not is_monai:
        fix = "seed it in a worker_init_fn from torch.initial_seed(), which differs by worker and by epoch"
    elif loader.workers.init is None:
        fix = "use monai.data.DataLoader, or pass worker_init_fn=monai.data.worker_init_fn"
    elif loader.workers.init is not worker_init_fn:
        fix = "call monai.data.worker_init_fn(worker_id) in your worker_init_fn, which has taken its place"
    else:
        fix = f"MONAI's worker_init_fn does not reach it; pass one that calls get_worker_info().{_RESEED}"
    others = sorted({step.index for step in steps if step is not first})
    details = (f"so do steps {listed(others)}" if len(others) > 1 else f"so does step {others[0]}",) if others else ()
    return Finding(CODE, "warning", (), first.index if first else None, (), message, fix, details, of_pipeline=True)
