"""Makes edits in a pipeline, in place, as its author would in the source."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass
from operator import attrgetter, getitem
from typing import Any

import monai.transforms
from monai.transforms import Compose, Transform

from voxlint.analysis.fixes.per_key import per_key_arguments
from voxlint.engine.plan import Container, Plan, PlanStep
from voxlint.model.edits import Arguments, Change, CopyAffine, Edit, Insert, Override, Twin
from voxlint.replay.repair.copying import working_copy
from voxlint.runtime.errors import call_out
from voxlint.runtime.reach import parts


def identities(pipeline: object) -> set[int]:
    """The ``id`` of each step and container of a pipeline."""
    plan = Plan(pipeline, lambda _: None)
    return {id(part) for step in plan.steps for part in _touched(plan, step)}


def _touched(plan: Plan, step: PlanStep) -> list[Any]:
    """What an edit of the step may change."""
    return [step.transform, *(holder.transform for holder in plan.holders(step))]


class Draft:
    """A pipeline at one time. Edits change the same objects, and ``restore`` brings this time back."""

    def __init__(self, pipeline: Compose, shared: Collection[int]) -> None:
        """``shared`` holds the identities of objects that are the user's, and must stay as they are."""
        self.pipeline, self._shared, self._plan = pipeline, shared, Plan(pipeline, lambda _: None)
        self.steps = self._plan.steps
        self.changed: tuple[str, ...] = ()
        self._numbers = {id(step.transform): step.index for step in reversed(self.steps)}  # as the report has them
        touched = (part for step in self.steps for part in _touched(self._plan, step) if id(part) not in shared)
        self._fields = {id(part): (part, dict(vars(part))) for part in touched}

    def allows(self, edits: Sequence[Edit]) -> bool:
        return all(id(part) in self._fields for edit in edits for part in _touched(self._plan, self.steps[edit.step]))

    def edited(self, edits: Sequence[Edit]) -> Draft:
        numbers, shown = dict(self._numbers), list(self.changed)
        for edit in sorted(edits, key=lambda edit: isinstance(edit, Change)):  # twins are made of steps as they were
            step = self.steps[edit.step]
            number = numbers[id(step.transform)]
            if isinstance(edit, Change):
                kept = [key for key in step.transform.keys if key not in edit.dropped + edit.added]
                _set(step.transform, (*kept, *edit.added), edit.arguments)
            elif isinstance(edit, Override):
                _override(self._plan.holders(step), edit)
            else:
                new = _built(edit, step)
                numbers[id(new)] = number
                self._put(new, step, after=isinstance(edit, CopyAffine) or edit.after)
            shown.append(str(edit) if isinstance(edit, Override) else f"{step.name}: {edit._replace(step=number)}")
        draft = Draft(self.pipeline, self._shared)
        draft.changed, draft._numbers = tuple(dict.fromkeys(shown)), numbers
        return draft

    def is_unchanged(self, transform: object) -> bool:
        if id(transform) not in self._fields:
            return True
        return all(vars(transform)[name] is held for name, held in self._fields[id(transform)][1].items())

    def restore(self) -> None:
        for part, fields in self._fields.values():
            vars(part).clear()
            vars(part).update(fields)

    def _put(self, new: object, step: PlanStep, after: bool) -> None:
        holder = self._plan.holders(step)[-1]
        earlier = holder.children[: holder.children.index(step)]
        rank = sum(child.transform is step.transform for child in earlier)
        steps = list(holder.transform.transforms)
        places = [place for place, held in enumerate(steps) if held is step.transform]
        if holder.kind is Compose:
            steps.insert(places[rank] + after, new)
        elif rank < len(places):  # one branch must stay one branch
            branch = Compose(lazy=None, overrides=holder.transform.overrides)  # given steps, it would seed them anew
            branch.transforms = (step.transform, new) if after else (new, step.transform)
            steps[places[rank]] = branch
        holder.transform.transforms = tuple(steps)


def _set(transform: object, keys: tuple[Hashable, ...], arguments: Arguments) -> None:
    """Give a step new keys and arguments. As in a constructor, an argument that is not a tuple holds for all keys."""
    per_key = {
        name: entries if len(entries) == len(keys) else entries[:1] * len(keys)
        for name, entries in per_key_arguments(transform).items()
    }
    given = {
        name: (value,) * len(keys) if name in per_key and not isinstance(value, tuple) else value
        for name, value in arguments
    }
    vars(transform).update(per_key | given, keys=keys)


def _override(holders: Sequence[Container], edit: Override) -> None:
    for holder in holders:
        overrides = holder.transform.overrides or {}
        holder.transform.overrides = {**overrides, edit.key: {**(overrides.get(edit.key) or {}), **dict(edit.options)}}


def _built(edit: Insert | Twin | CopyAffine, step: PlanStep) -> object:
    if isinstance(edit, Insert):
        return getattr(monai.transforms, edit.name)(edit.keys, *edit.positional, **dict(edit.arguments))
    if isinstance(edit, CopyAffine):
        return AffineCopier(edit.key, edit.source)
    twin = working_copy(step.transform)
    _set(twin, edit.keys, edit.arguments)
    for part in parts(twin):
        vars(part).get("kwargs", {}).pop(edit.without, None)
    return twin


@dataclass
class AffineCopier(Transform):
    """What the ``lambda`` of a printed fix does, in a form that pickles and that a data set can cache."""

    key: Hashable
    source: Hashable

    def __call__(self, case: Any) -> Any:
        if self.key in case:
            affine = call_out(attrgetter("affine"), call_out(getitem, case, self.source))
            call_out(attrgetter("meta"), case[self.key]).update(affine=affine.clone())
        return case
