"""Edits to the keys of steps, and to how a step treats a label."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping, Sequence

from voxlint.analysis.fixes.per_key import Entries, entries_of, for_a_label, mode_name, to_write
from voxlint.analysis.run import Run
from voxlint.engine.plan import PlanStep
from voxlint.model.edits import Arguments, Change, Edit, Override, Twin
from voxlint.model.value import UNKNOWN
from voxlint.model.wording import listed, quoted, verb
from voxlint.rules.sampling import is_nearest


def leniency(run: Run, keys: Collection[Hashable]) -> Arguments:
    """What a step on these keys needs, where cases may lack one of them."""

    def is_optional(key: Hashable) -> bool:
        first = next((step for step in run.steps if key in step.keys), None)
        if run.scope.example:
            return first is not None and bool(first.option("allow_missing_keys"))
        return len({key in sample for sample in run.samples}) > 1

    return (("allow_missing_keys", True),) if any(map(is_optional, keys)) else ()


def joining(run: Run, case: int, partner: Hashable, missed: Mapping[Hashable, Sequence[int]]) -> list[Edit]:
    """Edits that send each key through the steps that it has missed, as ``partner`` goes through them."""
    edits: list[Edit] = []
    labels = [key for key in missed if run.role(key, case) == "label"]
    for index in sorted({index for steps in missed.values() for index in steps}):
        step = run.steps[index]
        keys = [key for key, steps in missed.items() if index in steps and key not in step.keys]
        entries = entries_of(step)
        like = entries.get(partner, entries[step.keys[0]])
        wanted = {key: for_a_label(step, like) if key in labels else like for key in keys}
        lenient = () if step.option("allow_missing_keys") else leniency(run, keys)
        if _fill_argument(step) and (apart := {key: wanted.pop(key) for key in keys if key in labels}):
            if (twin := _twin(step, apart, lenient)) is None:
                return []
            edits.append(twin)
        if wanted:
            if (arguments := to_write(step, entries | wanted)) is None:
                return []
            edits.append(Change(index, arguments + lenient, added=tuple(wanted)))
        if step.resampler and is_lazy(run, case, step):
            edits += overriding(run, step, [key for key in keys if key in labels])
    return edits


def by_hand(missed: Mapping[Hashable, Sequence[int]]) -> str:
    """The fix where ``joining`` has none."""
    steps = sorted({index for indices in missed.values() for index in indices})
    where = f"{verb(steps, 'step', 'steps')} {listed(steps)}"
    return f"add {quoted(missed)} to {where}; a label needs a nearest mode, and 0 as its padding"


def leaving(step: PlanStep, keys: Collection[Hashable]) -> list[Edit]:
    """Edits that make the step leave these keys alone."""
    kept = {key: entries for key, entries in entries_of(step).items() if key not in keys}
    arguments = to_write(step, kept) if 0 < len(kept) < len(step.keys) else None
    return (
        [] if arguments is None else [Change(step.index, arguments, dropped=tuple(k for k in step.keys if k in keys))]
    )


def padded_apart(step: PlanStep, labels: Collection[Hashable]) -> list[Edit]:
    """Edits that give the labels a copy of the step that pads with 0."""
    own = {key: entries for key, entries in entries_of(step).items() if key in labels}
    twin, dropped = _twin(step, own) if own and _fill_argument(step) else None, leaving(step, labels)
    return [*dropped, twin] if twin and dropped else []


def keeping_classes(step: PlanStep, labels: Sequence[Hashable], images: Collection[Hashable]) -> list[Edit]:
    """Edits that keep a step from blending the labels' classes.

    Where an image and a label have each other's modes, they are swapped.
    """
    entries, name = entries_of(step), mode_name(step)
    if not all(name in entries.get(key, ()) for key in labels):
        return []
    if not step.resampler and step.per_key("kwargs")[0]:  # they are for its present mode, and go to every key
        return []
    smooth = entries[labels[0]]
    wanted = entries | {key: for_a_label(step, entries[key]) for key in labels}
    for key in images:
        if step.resampler and is_nearest(entries[key][name]) and not is_nearest(smooth[name]):
            other_kind = isinstance(smooth[name], int) != isinstance(entries[key][name], int)
            taken = (name, "align_corners", "padding_mode") if other_kind else (name, "align_corners")
            wanted[key] = entries[key] | {argument: smooth[argument] for argument in taken if argument in smooth}
    arguments = to_write(step, wanted)
    return [Change(step.index, arguments)] if arguments else []


def with_empty_border(run: Run, case: int, step: PlanStep, labels: Collection[Hashable]) -> list[Edit]:
    """Edits that make a label background beyond its own grid."""
    if is_lazy(run, case, step):
        return overriding(run, step, labels, zeros=True)
    wanted = entries_of(step)
    for key in wanted.keys() & labels:
        wanted[key]["padding_mode"] = _zeros(wanted[key]["mode"])
    arguments = to_write(step, wanted)
    return [Change(step.index, arguments)] if arguments else []


def is_lazy(run: Run, case: int, step: PlanStep) -> bool:
    state = run.trace(case).context.visits.get(step.index)
    return state is not None and any(state.values.get(key, UNKNOWN).pending for key in state.writes)


def overriding(run: Run, step: PlanStep, labels: Collection[Hashable], zeros: bool = False) -> list[Edit]:
    """Edits that give labels their modes in ``overrides``, the only place from which lazy resampling takes them."""
    held = [getattr(holder.transform, "overrides", None) or {} for holder in run.examiner.plan.holders(step)]
    edits: list[Edit] = []
    for key in labels:
        options = [overrides.get(key) or {} for overrides in held]
        mode = 0 if any(isinstance(each.get("mode"), int) for each in options) else "nearest"
        wanted = {"mode": mode, "padding_mode": _zeros(mode)} if zeros else {"mode": mode}
        if any(each.get(name) != entry for each in options for name, entry in wanted.items()):
            edits.append(Override(step.index, key, tuple(wanted.items()), adds=any(held)))
    return edits


def _zeros(mode: object) -> str:
    return "grid-constant" if isinstance(mode, int) else "zeros"


def _fill_argument(step: PlanStep) -> str | None:
    """The argument by which the step pads all its keys with another value than 0."""
    options = step.per_key("kwargs")[0] or {}
    return next((name for name in ("value", "constant_values") if options.get(name, 0) != 0), None)


def _twin(step: PlanStep, labels: Mapping[Hashable, Entries], lenient: Arguments = ()) -> Twin | None:
    arguments = to_write(step, labels)
    if arguments is None or hasattr(step.transform, "R"):  # a copy would draw for itself
        return None
    after = step.option("source_key") in labels  # both must find the source as it was
    return Twin(step.index, after, tuple(labels), _fill_argument(step) or "", arguments + lenient)


def leaving_by_hand(step: PlanStep, keys: Collection[Hashable]) -> str:
    """The advice to keep a step off some keys, for where no edit can be given."""
    if not step.keys:
        return f"make that step leave {quoted(keys)} alone"
    if set(step.keys) <= set(keys):
        return f"remove step {step.index}"
    return f"take {quoted(keys)} out of step {step.index}"
