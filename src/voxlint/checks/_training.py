"""What the checks of the parts after the loader share."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from voxlint.model.finding import Finding
from voxlint.model.wording import case_names, listed, share
from voxlint.training.faults import (
    TITLES,
    ClassWithoutOutput,
    NoGradient,
    OutputWithoutClass,
    PartRaises,
    ResizedOutput,
    TrainingFault,
    WrongActivation,
)
from voxlint.training.feed import Feed
from voxlint.training.parts import Followed, name_of
from voxlint.training.postprocessing import PREDICTION

_OF_THE_OUTPUT = ("first", "heads", "sigmoid", "channels", "detached")
NAMED_SQUEEZE = "name the axis in each squeeze(), as in squeeze(1), since a bare one drops a batch axis of one too"
SOFT_SCORES = "compute it on probabilities, with no argmax, threshold, cast to integers or detach() on the output"


def part_name(followed: Followed, fault: TrainingFault) -> str:
    """The name of a part in a message, such as ``the loss (DiceLoss)``."""
    held = followed.places.get((fault.part, fault.position))
    return f"the {TITLES[fault.part]}" + ("" if held is None else f" ({name_of(held)})")


def numbers(values: Sequence[float], most: int = 6) -> str:
    texts = [f"{value:g}" for value in values]
    return listed(texts if len(texts) <= most else [*texts[: most - 2], "...", texts[-1]])


def adding_channel(followed: Followed, fault: TrainingFault) -> str:
    feed, form = followed.feed, next(iter(followed.feed.forms))
    keys = [feed.image] if fault.part in ("network", "inferer") else []
    keys += [feed.label] if not keys or (form.label and len(form.label) == len(form.image)) else []
    return f"add {followed.spelling.call('EnsureChannelFirst', keys)} after loading, in each pipeline that lacks it"


def _key(feed: Feed, fault: TrainingFault) -> Hashable:
    """The entry that the fault is in: the image, the network's output or the label."""
    if isinstance(fault, WrongActivation | NoGradient | ResizedOutput | OutputWithoutClass):
        return PREDICTION
    if isinstance(fault, PartRaises) and fault.part == "loss" and fault.remedy in _OF_THE_OUTPUT:
        return PREDICTION
    if isinstance(fault, ClassWithoutOutput) or fault.part in ("loss", "post_label"):
        return feed.image if feed.label is None else feed.label
    return feed.image if fault.part in ("network", "inferer") else PREDICTION


def worded(
    followed: Followed,
    fault: TrainingFault,
    code: str,
    message: str,
    fix: str,
    details: Sequence[str] = (),
    raises: str | None = None,
) -> Finding:
    feed, step = followed.feed, followed.step_of(fault)
    key = _key(feed, fault)
    variant = (fault.remedy or "") if isinstance(fault, PartRaises) else ""
    singled_out = fault.cases if len(fault.cases) < len(feed.cases) else ()
    if singled_out:
        names = case_names(followed.cases, singled_out, key)
        details = [*details, f"in {share(len(singled_out), len(followed.cases))}: {names}"]
    return Finding(
        code,
        fault.severity,
        (key,),
        step,
        singled_out or feed.cases,
        message,
        fix,
        tuple(details),
        raises,
        raises_at=step if raises else None,
        of_pipeline=not singled_out,
        quoted_keys=(feed.image, feed.label) if variant == "label size" else (),
        variant=variant,
    )
