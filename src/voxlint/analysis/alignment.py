"""Which keys must lie on each other, and the step at which they part."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator, Mapping
from itertools import combinations
from typing import NamedTuple

from voxlint.analysis.names import is_helper_name, is_registration_name, is_target_name, qualifier
from voxlint.analysis.placement import Relation, relation, share_a_grid
from voxlint.analysis.roles import Roles
from voxlint.model.affine import axcodes, spacing
from voxlint.model.event import Event
from voxlint.model.finding import Severity
from voxlint.model.size import show, typical
from voxlint.model.value import UNKNOWN, Value
from voxlint.trace.context import Context
from voxlint.trace.world import World


class Parting(NamedTuple):
    step: int | None
    at_source: bool  # they never lay on each other


def earlier_name(world: World, key: Hashable, value: Value) -> Hashable:
    """The key that held an array in an earlier world, before it was copied or concatenated."""
    return key if world.values.get(key, UNKNOWN).is_array or value.source is None else value.source.key


def skipped_steps(context: Context, end: World, key: Hashable, partner: Hashable) -> list[int]:
    """MONAI's spatial steps that act on ``partner`` and not on ``key``, oldest first."""
    found = []
    for world in end.trail():
        name = earlier_name(world, partner, end.values[partner])
        step = None if world.step is None else context.plan.steps[world.step]
        if step and step.spatial and name in step.keys and key not in step.keys and key in world.values:
            found.append(step.index)
    return found[::-1]


def has_own_steps(context: Context, end: World, key: Hashable, partner: Hashable) -> bool:
    """Whether a step moves ``key`` and not ``partner``."""
    for world in end.trail():
        if (
            world.previous
            and key in world.writes
            and earlier_name(world, partner, end.values[partner]) not in world.writes
        ):
            before = world.previous.values.get(key, UNKNOWN)
            if before.is_image and world.values[key].is_image and before.channel == world.values[key].channel:
                moved = before.grid.whereabouts != world.values[key].grid.whereabouts
                if moved or context.plan.steps[world.step or 0].spatial:
                    return True
    return False


class Alignment:
    def __init__(self, roles: Roles, keys: Collection[Hashable] | None, batch_size: int) -> None:
        self._roles, self._keys, self._batch_size = roles, keys, batch_size

    def events(self, context: Context, end: World) -> Iterator[Event]:
        for use in context.uses:
            helper, target = use.world.values.get(use.helper), use.world.values.get(use.target)
            if not helper or not target or _plainly_together(helper, target):
                continue
            apart = relation(target, helper) not in ("same", "unknown")
            if apart and self._belong_together(use.world.values, use.helper, use.target):
                yield self._event(context, use.world, use.helper, use.target, "warning", use.step)
        images = {key: value for key, value in end.values.items() if value.source and value.is_image}
        first = next(iter(images.values()), UNKNOWN)
        if not all(_plainly_together(first, value) for value in images.values()):
            yield from self._at_the_end(context, end, images)

    def _at_the_end(self, context: Context, end: World, images: dict[Hashable, Value]) -> Iterator[Event]:
        live = {key: value for key, value in images.items() if self._is_live(context, end, key, images)}
        roles = {key: self._roles.settle(key, value) for key, value in live.items()}
        # A copy counts only where the original is gone, or differs in role.
        originals = {(value.source.key, roles[key]) for key, value in live.items() if value.source and not value.copied}
        kept = [
            key
            for key, value in live.items()
            if not value.copied or (value.source and (value.source.key, roles[key]) not in originals)
        ]
        pictures = [key for key in kept if roles[key] == "image"]
        for key in kept:
            partners = [other for other in pictures if other != key and self._belong_together(live, key, other)]
            if roles[key] != "image" and partners:
                verdicts = [self._verdict(context, end, key, other, is_label=True) for other in partners]
                if all(verdicts):
                    yield self._event(context, end, key, partners[0], verdicts[0] or "note")
        for other, key in combinations(pictures, 2):
            other, key = (key, other) if is_target_name(other) else (other, key)
            if self._belong_together(live, key, other) and (
                verdict := self._verdict(context, end, key, other, is_label=False)
            ):
                paired = is_target_name(key) or len(pictures) < len(kept)
                if not _parting(end, key, other).at_source or is_target_name(key):
                    unpaired = (
                        not paired
                        and has_own_steps(context, end, key, other)
                        and has_own_steps(context, end, other, key)
                    )
                    yield self._event(context, end, key, other, "note" if unpaired else verdict)

    def _is_live(self, context: Context, end: World, key: Hashable, images: Mapping[Hashable, Value]) -> bool:
        """A helper, or a source of a concatenation, need only be in place at its last use."""
        source = images[key].source
        if self._keys is not None and key not in self._keys and (source is None or source.key not in self._keys):
            return False
        if any(step.known_as == "Invertd" and key in step.keys for step in context.plan.steps):
            return False  # it is meant to go back to the file's grid
        uses = [use for use in context.uses if use.helper == key]
        if not uses or any(use.how == "concat" and key in context.visits[use.step].writes for use in uses):
            return True
        if any(use.how != "guide" for use in uses):
            return is_target_name(key) and all(use.how != "concat" for use in uses)
        if images[key].copied or self._roles.guess(key, images[key]).name == "image":
            return not images[key].copied
        other_labels = any(
            other != key and self._roles.guess(other, value).name == "label" for other, value in images.items()
        )
        return not is_helper_name(key) and (is_target_name(key) or not other_labels)

    def _belong_together(self, values: Mapping[Hashable, Value], key: Hashable, other: Hashable) -> bool:
        """Not so two views of one image, nor the fixed and the moving side of a registration."""
        mine, theirs = values[key], values[other]
        if mine.source and theirs.source and mine.source.key == theirs.source.key:
            return self._roles.guess(key, mine).name != self._roles.guess(other, theirs).name
        if qualifier(key) == qualifier(other):
            return True
        if is_registration_name(key) or is_registration_name(other):
            return not (qualifier(key) and qualifier(other)) and {"image"} != {
                self._roles.guess(k, values[k]).name for k in (key, other)
            }
        kinds: dict[frozenset[str], set[bool]] = {}
        for name, value in values.items():
            if value.is_image:
                kinds.setdefault(qualifier(name), set()).add(self._roles.guess(name, value).name == "image")
        complete = [len(kinds.get(qualifier(name), ())) == 2 for name in (key, other)]
        is_label = self._roles.guess(key, mine).name != "image"
        return not (all(complete) or (complete[0] and is_label))

    def _verdict(self, context: Context, end: World, key: Hashable, other: Hashable, is_label: bool) -> Severity | None:
        value, partner = end.values[key], end.values[other]
        found: Relation = relation(partner, value)
        if found in ("same", "unknown"):
            return None
        parting, own = _parting(end, key, other, ("same",)), has_own_steps(context, end, key, other)
        sizes = [(typical(a), typical(b)) for a, b in zip(value.spatial, partner.spatial)]
        if found == "view" and (own or parting.at_source or not is_label):
            return None
        meant = own or parting.at_source or context.plan.steps[parting.step or 0].known_as == "BorderPadd"
        if found == "centre" and meant and all(a <= b for a, b in sizes):
            return None
        if found == "view" and len({a / b for a, b in sizes}) == 1 and sizes[0][0] % sizes[0][1] == 0:
            return "note"  # a coarser image over the same field of view
        steps = [context.plan.steps[world.step] for world in end.trail() if world.step is not None]
        untouched = not own and not any(step.spatial and key in step.keys for step in steps)
        steady = not partner.grid.warps and not any(step.random and step.spatial for step in steps)
        return "note" if untouched and steady and self._batch_size == 1 and not parting.at_source else "warning"

    def _event(
        self,
        context: Context,
        world: World,
        key: Hashable,
        other: Hashable,
        severity: Severity,
        used_at: int | None = None,
    ) -> Event:
        value, partner = world.values[key], world.values[other]
        parting = _parting(world, key, other)
        equals = self._roles.guess(key, value).name == self._roles.guess(other, partner).name or used_at is not None
        left_behind = skipped_steps(context, world, other, key) and not skipped_steps(context, world, key, other)
        if equals and left_behind:
            key, other, value, partner = other, key, partner, value
        skipped, own = skipped_steps(context, world, key, other), has_own_steps(context, world, key, other)
        step = context.plan.steps[parting.step or 0] if context.plan.steps else None
        if parting.at_source:
            why = "files"
        elif step and step.rule is None:
            why = "code"
        elif step and key in step.keys and earlier_name(world, other, partner) in step.keys:
            why = "grids"
        else:
            why = "separate" if own and skipped else "alone" if own else "skipped"
        facts = {
            "why": why,
            "skipped": tuple(skipped),
            "used_at": used_at,
            "ends": (_described(value, why), _described(partner, why)),
        }
        return Event("misaligned", severity, parting.step, (key, other), facts)


def _plainly_together(first: Value, second: Value) -> bool:
    if first is second or first.source is None or second.source is None:
        return True
    return first.grid == second.grid and first.channel == second.channel and share_a_grid(first.source, second.source)


def _parting(end: World, key: Hashable, other: Hashable, together: tuple[Relation, ...] = ()) -> Parting:
    """The step after which they never again lie on each other."""
    step = None
    for world in end.trail():
        first, second = (
            world.values.get(earlier_name(world, name, end.values[name]), UNKNOWN) for name in (other, key)
        )
        if not (first.is_array and second.is_array):
            break
        found = relation(first, second)
        if world is not end and found in (together or _as_loaded(end, key, other)):
            return Parting(step, False)
        step = world.step
    return Parting(step, True)


def _as_loaded(end: World, key: Hashable, other: Hashable) -> tuple[Relation, ...]:
    """Files of one size must stay voxel for voxel; others need only keep their field of view or centre."""
    mine, theirs = end.values[key].source, end.values[other].source
    return ("same",) if mine and theirs and mine.size == theirs.size else ("same", "view", "centre")


def _described(value: Value, why: str) -> str:
    if why not in ("files", "grids") or value.source is None:
        return f"ends at {show(value.shape)}"
    header, size = value.source.header, show(value.source.size)
    if not header.located:
        return f"is {size}, read {'transposed, as (column, row)' if header.transposed else 'as stored'}"
    rank = min(len(value.source.size), 3)
    voxel = "x".join(f"{length:.3g}" for length in spacing(header.affine)[:rank])
    origin = ", ".join(f"{at:.4g}" for at in header.affine[3::4][:rank])
    return f"is {size}, {axcodes(header.affine, rank)}, {voxel} mm, from ({origin})"
