"""A random step runs once, for a cache, and every epoch replays that draw.

``CacheDataset`` and ``PersistentDataset`` store the result of all steps before the first that MONAI knows to be
random. MONAI goes by class, so a ``Lambdad`` or a home-made transform that draws numbers is cached with the rest.
``CacheNTransDataset`` stores its first steps whatever they are, and a cache around another data set stores all of its.

Bad:
    from monai.data import CacheDataset

    jitter = T.Lambdad("image", lambda image: image + torch.randn(image.shape))
    check_dataset(CacheDataset([{"image": torch.ones(1, 8, 8)}] * 2, jitter, progress=False))

Good:
    from monai.data import CacheDataset

    jitter = T.RandLambdad("image", lambda image: image + torch.randn(image.shape))
    check_dataset(CacheDataset([{"image": torch.ones(1, 8, 8)}] * 2, jitter, progress=False))
"""

from __future__ import annotations

from collections.abc import Iterator

from monai.transforms import Lambda, Lambdad, RandomizableTrait

from voxlint.analysis.datasets.second_epoch import Epochs
from voxlint.model.finding import Finding
from voxlint.model.wording import listed, verb

CODE = "frozen-randomness"


def find(epochs: Epochs) -> Iterator[Finding]:
    """One finding for all steps that MONAI knows to be random, and one for each that hides its draws."""
    if (store := epochs.store) is None:
        return
    random, visits = [step for step in epochs.run.steps[: store.steps] if step.random], epochs.run.first.context.visits
    known = [step for step in random if step.within or isinstance(step.original, RandomizableTrait)]
    for steps in filter(None, [known, *([step] for step in random if step not in known)]):
        keys = (key for step in steps if step.index in visits for key in visits[step.index].writes)
        names = listed(f"{step}," for step in steps[:3])
        message = f"{names} {verb(steps, 'draws', 'draw')} once, for the {store.name}, and every epoch replays it"
        if steps is known:
            fix = f"cache only the steps before step {steps[0].index}"
        elif isinstance(steps[0].original, Lambda | Lambdad):
            fix = f"use Rand{steps[0].name}, which MONAI does not cache"
        else:
            fix = f"derive {steps[0].name} from RandomizableTrait, or move it after a random transform"
        yield Finding(CODE, "warning", tuple(dict.fromkeys(keys)), steps[0].index, (), message, fix, of_pipeline=True)
