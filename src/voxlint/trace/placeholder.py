"""A sample for a pipeline that is checked alone: files of unknown size, for the keys that it loads."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from voxlint.engine.plan import Plan, PlanStep
from voxlint.engine.wrappers import stated_rank
from voxlint.model.names import BY_NAME, KeyRoles
from voxlint.model.spec import Spec
from voxlint.model.wording import nearest
from voxlint.rules import find_rule


def placeholder_sample(
    transforms: Sequence[object], keys: Sequence[Hashable] | None, arrays: bool = False, roles: KeyRoles = BY_NAME
) -> dict[Hashable, Spec]:
    steps = [step for transform in transforms for step in Plan(transform, find_rule, arrays).steps]
    loaded = [key for step in steps if step.loads for key in step.keys]
    given = _with_those_in_memory(steps, loaded or _named_first(steps, keys or (), roles), roles)
    copies = {name for step in steps for _, name in step.facts.copies}
    rank = _likely_rank(steps)
    return {key: Spec((None,) * (1 + rank), spacing=(1.0,) * rank) for key in given if key not in copies}


def _named_first(steps: Sequence[PlanStep], keys: Sequence[Hashable], roles: KeyRoles) -> list[Hashable]:
    """The keys that the caller or the first step names, for a pipeline that loads nothing."""
    found = [key for key in keys if roles.is_label_map(key) or any(key in step.keys for step in steps)]
    return found or next((list(step.keys) for step in steps if step.keys), [])


def _with_those_in_memory(steps: Sequence[PlanStep], given: Sequence[Hashable], roles: KeyRoles) -> list[Hashable]:
    """Add the keys that are treated as images without having been made: moved, or changed along with an image."""
    found, made = list(given), set[Hashable]()
    loads = any(step.loads for step in steps)
    for step in steps:
        if step.rule is None and not step.loads and (loads or not step.keys):
            break  # it may make any key
        made |= {step.option("name"), step.option("output_key")}
        if loads and step.option("allow_missing_keys"):
            continue
        named = [*step.keys, *(guide.key for guide in step.facts.guides)] if step.spatial else []
        if step.facts.intensity.rescales and not set(found).isdisjoint(step.keys):
            named = list(step.keys)
        if step.rule:  # a bare "label" may be a class
            named += [key for key in step.keys if roles.is_label_map(key) and not roles.is_target(key)]
        new = (key for key in named if key not in made and not any(str(old) in str(key) for old in found))
        found += [key for key in new if not nearest(key, [old for old in found if old not in step.keys], 0.8)]
    return found


def _likely_rank(steps: Sequence[PlanStep]) -> int:
    """The number of spatial axes that the first step with a size for each is written for."""
    for position, step in enumerate(steps):
        if rank := stated_rank(step.original):
            return 3 if any(earlier.facts.drops_axis for earlier in steps[:position]) else rank
    return 2 if any("bicubic" in step.per_key("mode") for step in steps if step.resampler) else 3
