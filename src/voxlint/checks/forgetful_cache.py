"""A cache on disk gives back plain tensors, and a later step or the collate needs their affine or metadata.

Recent releases of MONAI store `PersistentDataset`'s and `LMDBDataset`'s images without metadata. A case is whole when
it is first computed, and comes back bare in every later epoch, so a later `Spacingd` assumes 1 mm. Where only some
cases are cached, a batch holds both kinds, and MONAI's collate raises.

Bad:
    ct = [{"image": Spec((32, 32, 16), spacing=(1, 1, 3))}]
    steps = [T.LoadImaged("image", ensure_channel_first=True), T.RandFlipd("image"), T.Spacingd("image", 1.0)]
    check_dataset(monai.data.PersistentDataset(ct, steps, "cache"))
Good:
    ct = [{"image": Spec((32, 32, 16), spacing=(1, 1, 3))}]
    steps = [T.LoadImaged("image", ensure_channel_first=True), T.Spacingd("image", 1.0), T.RandFlipd("image")]
    check_dataset(monai.data.PersistentDataset(ct, steps, "cache"))
"""

from __future__ import annotations

from collections.abc import Collection, Iterator

from voxlint.analysis.batches import judge_batches
from voxlint.analysis.datasets.second_epoch import Epochs
from voxlint.model.case import Case
from voxlint.model.event import Event
from voxlint.model.finding import Finding
from voxlint.model.observations import LostGeometry
from voxlint.model.wording import quoted, share

CODE = "forgetful-cache"
_KEEP = "pass track_meta=True and weights_only=False, where your MONAI has them"


def find(epochs: Epochs) -> Iterator[Finding]:
    run = epochs.run
    for examined in epochs.replayed.values():
        new = (e for e in examined.events if all(old.first.cause != e.cause for old in run.groups(type(e.what))))
        harms = (e for e in new if e.severity == "error" or (isinstance(e.what, LostGeometry) and e.severity != "note"))
        if event := next(harms, None):
            yield _in_a_step(epochs, event)
            return
    yield from _in_a_batch(epochs)


def _in_a_step(epochs: Epochs, event: Event) -> Finding:
    assert epochs.store is not None
    step = event.step if event.seen_at is None else event.seen_at
    when = "from the second epoch on, " if epochs.store.folder else ""
    names = quoted(event.keys) or "the images"
    effect = "raises" if event.severity == "error" else "assumes 1 mm in RAS"
    message = f"{when}the {epochs.store.name} gives {names} without metadata, and {epochs.run.at(step)}, {effect}"
    fix = f"move step {step} before step {epochs.store.steps}, so that it is cached; or {_KEEP}"
    return Finding(CODE, event.severity, event.keys, step, (), message, fix, (), event.raises, of_pipeline=True)


def _in_a_batch(epochs: Epochs) -> Iterator[Finding]:
    run, store = epochs.run, epochs.store
    batching, count = run.batching, len(run.cases)
    if not epochs.replayed or store is None or store.folder is None or batching.batch_size < 2:
        return
    held: Collection[int] = epochs.entries
    why, fix = f"holds {share(len(held), count)}", "fill the cache first, by one pass over the data set"
    if not held and count > 1 and batching.batches(count) is None:
        leaves_some = batching.epoch.draws is not None or (batching.epoch.drop_last and count % batching.batch_size)
        held, why = range(count // 2) if leaves_some else (), "will hold only the cases that were drawn"
    if not 0 < len(held) < count:
        return
    case, later = next(iter(epochs.replayed.items()))
    cases = [Case({}, later.case.outputs if index in held else run.cases[case].outputs) for index in range(count)]
    for mixed in judge_batches(cases, batching):
        if mixed.code == "batch-structure" and mixed.severity == "error" and not mixed.of_pipeline:
            message = f"the {store.name} {why}, whose plain tensors do not batch with the others' MetaTensors"
            yield Finding(
                CODE, "error", mixed.keys, None, (), message, f"{fix}; or {_KEEP}", (), mixed.raises, of_pipeline=True
            )
            return
