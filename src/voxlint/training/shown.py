"""The shapes that one case has in the parts after the loader, which are followed for the largest batch."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress

from voxlint.training.answers import BatchSignature
from voxlint.training.devices import CannotRun
from voxlint.training.feed import Sizes
from voxlint.training.inputs import Batch, InputCheck
from voxlint.training.parts import Followed, Place


def shapes_of_case(followed: Followed, case: int) -> Mapping[Place, Mapping[str, Sizes | None]]:
    """The shapes that one case has at each place.

    ``None`` for what the case does not get as far as. Of its batches, one that fails is shown.
    """
    input_check, seen = followed.input_check, followed.shapes
    own = [batch for batch, cases in input_check.batches.items() if case in cases] if input_check else []
    if input_check and not own and not (input_check.fitting and followed.cases[case].outputs):
        return {place: dict.fromkeys(made) for place, made in seen.items()}
    if input_check is None or not own or ("network", 0) not in seen:
        return seen
    batch = min(own, key=input_check.fitting.__contains__)
    window, answer, whole = _through_network(input_check, batch)
    old, rank = seen.get(("inferer", 0), seen["network", 0])["pred"], len(batch.image) - 2

    def resized(shape: Sizes, like: Sizes | None) -> Sizes | None:
        is_dense = 0 < rank < len(old) - 1 and shape[-rank:] == old[-rank:]
        return like and ((*shape[:-rank], *like[-rank:]) if is_dense else shape)

    known: dict[Place, dict[str, Sizes | None]] = {
        ("inferer", 0): {"image": batch.image, "pred": whole},
        ("network", 0): {"image": window, "pred": answer},
        ("loss", 0): {"label": batch.label, "pred": whole},
    }
    later = {"pred": whole, "label": batch.label}
    return {
        place: known.get(place) or {name: resized(shape, later[name]) for name, shape in made.items()}
        for place, made in seen.items()
    }


def _through_network(input_check: InputCheck, batch: Batch) -> tuple[Sizes | None, Sizes | None, Sizes | None]:
    """What the network is shown, what it answers, and the answer for the whole batch."""
    if batch not in input_check.shown:
        return None, None, None
    shape, dtype = input_check.shown[batch]
    if batch in input_check.fitting or batch in input_check.resized:
        with suppress(CannotRun):
            if (done := input_check.network.run(shape, dtype, input_check.split == "training")).outputs:
                window = BatchSignature(done.returned, shape, dtype, len(shape) - 2)
                whole = batch.signature(done.returned) if shape == batch.image else window.over(batch.image)
                return shape, window.main.shape, whole.main.shape
    return shape, None, None
