"""Finds keys that belong together and lie apart: where a step uses them, and at the end."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator, Mapping
from itertools import combinations
from math import dist

from voxlint.analysis.geometry.pair import Pair
from voxlint.analysis.geometry.pairing import Pairing
from voxlint.analysis.geometry.placement import header_is_blank, lie_elsewhere, relation, share_a_grid, swapped_axes
from voxlint.analysis.roles import Roles
from voxlint.engine.context import Context
from voxlint.engine.state import State
from voxlint.engine.traits import Trait
from voxlint.model.affine import axcodes, spacing
from voxlint.model.event import Event
from voxlint.model.finding import Severity
from voxlint.model.observations import OF_FILES, Misaligned, UnequalSizes, WhyApart
from voxlint.model.privacy import private
from voxlint.model.size import show, typical
from voxlint.model.value import UNKNOWN, Source, Value


class Alignment:
    """Judges whether the keys of a case that belong together lie on each other."""

    def __init__(self, roles: Roles, keys: Collection[Hashable] | None, batch_size: int) -> None:
        self._roles, self._pairing, self._batch_size = roles, Pairing(roles, keys), batch_size

    def events(self, context: Context, end: State) -> Iterator[Event]:
        for use in context.uses:
            helper, target = use.state.values.get(use.helper), use.state.values.get(use.target)
            if not helper or not target or _plainly_together(helper, target):
                continue
            apart = relation(self._roles, target, helper) not in ("same", "unknown")
            if apart and self._pairing.belong_together(use.state.values, use.helper, use.target):
                pair = Pair(context.plan, use.state, use.helper, use.target)
                # A copy that is moved on its own before it is joined is meant as a noisy prompt.
                reworked = use.how == "concat" and any(
                    p.values[0].copied and p.has_own_steps() for p in (pair, pair.swapped)
                )
                yield _event(_straggler_first(pair), "note" if reworked else "warning", use.step)
        yield from self.of_outputs(context, end)

    def of_outputs(self, context: Context, end: State) -> Iterator[Event]:
        images = {key: value for key, value in end.values.items() if value.is_image}
        first = next(iter(images.values()), UNKNOWN)
        if not all(_plainly_together(first, value) for value in images.values()):
            roles = self._pairing.outputs(context, images)
            yield from self._labels_on_images(context, end, roles)
            yield from self._images_on_each_other(context, end, roles)

    def _labels_on_images(self, context: Context, end: State, roles: Mapping[Hashable, str]) -> Iterator[Event]:
        """The events on labels that lie on none of the images that they may belong to."""
        values = {key: end.values[key] for key in roles}
        pictures = [key for key, role in roles.items() if role == "image"]
        for key in [key for key in roles if key not in pictures]:
            partners = [other for other in pictures if self._pairing.belong_together(values, key, other)]
            pairs = [Pair(context.plan, end, key, other) for other in partners]
            verdicts = [self._verdict(pair, is_label=True) for pair in pairs]
            if verdicts and verdicts[0] and all(verdicts):
                yield _event(pairs[0], verdicts[0])
            elif pairs and roles[key] == "label" and all(_differ_in_size(pair) for pair in pairs):
                shapes = tuple(value.spatial for value in pairs[0].values)
                severity: Severity = "warning" if all(_nearly_fit(pair) for pair in pairs) else "note"
                yield Event(UnequalSizes(shapes), severity, pairs[0].parting(strictly=True).step, (key, partners[0]))

    def _images_on_each_other(self, context: Context, end: State, roles: Mapping[Hashable, str]) -> Iterator[Event]:
        values = {key: end.values[key] for key in roles}
        pictures = [key for key, role in roles.items() if role == "image"]
        for first, second in combinations(pictures, 2):
            pair = Pair(context.plan, end, second, first)
            pair = pair.swapped if self._roles.is_target(first) else pair
            if _plainly_together(*pair.values) or not self._pairing.belong_together(values, pair.key, pair.partner):
                continue
            verdict, is_target = self._verdict(pair, is_label=False), self._roles.is_target(pair.key)
            if verdict and (is_target or not pair.parting().at_source or _are_matched(pair)):
                # Images that each draw for themselves may be unpaired, unless one is a target or both share a label.
                scans = all(self._roles.stated(key) == "image" for key in (first, second))
                paired = is_target or (scans and len(pictures) < len(roles))
                unpaired = not paired and pair.has_own_steps() and pair.swapped.has_own_steps()
                yield _event(_straggler_first(pair), "note" if unpaired else verdict)

    def _verdict(self, pair: Pair, is_label: bool) -> Severity | None:
        value, partner = pair.values
        found = pair.relation()
        if found in ("same", "unknown"):
            return None
        parting, own = pair.parting(strictly=True), pair.has_own_steps()
        sizes = [(typical(mine), typical(theirs)) for mine, theirs in zip(value.spatial, partner.spatial)]
        meant = own or parting.at_source
        if found == "view" and (meant or not is_label):
            return None
        if (
            found == "view"
            and all(b for _, b in sizes)
            and len({a / b for a, b in sizes}) == 1
            and sizes[0][0] % sizes[0][1] == 0
        ):
            return "note"  # a coarser image, as a latent is
        context_added = parting.step is not None and pair.plan.steps[parting.step].has(Trait.ADDS_BORDER)
        if found == "centre" and (meant or context_added) and all(a <= b for a, b in sizes):
            return None  # a target smaller than its tile
        moves = [step for step, _, _ in pair.past() if step.spatial]
        untouched = not meant and all(step.has(Trait.REORIENTS) for step in moves if pair.key in step.keys)
        invertible = not partner.grid.warps and not any(step.random for step in moves)
        return "note" if untouched and invertible and self._batch_size == 1 else "warning"


def _plainly_together(first: Value, second: Value) -> bool:
    if first is second or first.source is None or second.source is None:
        return True
    return first.grid == second.grid and first.channel == second.channel and share_a_grid(first.source, second.source)


def _are_matched(pair: Pair) -> bool:
    """Whether a step resamples one onto the other, and their files leave it nothing to take."""
    steps = [step for step in pair.plan.steps if step.rule and step.has(Trait.READS_AFFINE)]
    matched = any(
        key in step.keys and step.option("key_dst") == goal
        for step in steps
        for key, goal in ((pair.key, pair.partner), (pair.partner, pair.key))
    )
    return matched and _fault_in_files(pair) == "elsewhere"


def _fault_in_files(pair: Pair) -> WhyApart | None:
    mine, theirs = (value.source for value in pair.values)
    if mine is None or theirs is None:
        return None
    if swapped_axes(theirs, mine) and len(mine.size) > 2:
        return "axes"
    return "elsewhere" if lie_elsewhere(pair.plan.roles, theirs, mine) else None


def _differ_in_size(pair: Pair) -> bool:
    return pair.relation() in ("view", "centre")


def _nearly_fit(pair: Pair) -> bool:
    """Whether the sizes are at most one voxel apart, which no network is built for."""
    sizes = list(zip(*(value.spatial for value in pair.values)))
    return all(mine == theirs or (isinstance(mine, int) and theirs in (mine - 1, mine + 1)) for mine, theirs in sizes)


def _straggler_first(pair: Pair) -> Pair:
    return pair.swapped if pair.swapped.skipped_steps() and not pair.skipped_steps() else pair


def _event(pair: Pair, severity: Severity, used_at: int | None = None) -> Event:
    parting, skipped = pair.parting(), pair.skipped_steps()
    step, partner = next(((step, name) for step, _, name in pair.past() if step.index == parting.step), (None, None))
    if parting.at_source or step is None:
        why: WhyApart = _fault_in_files(pair) or "files"
    elif step.rule is None:
        why = "code"
    elif pair.key in step.keys and partner in step.keys:
        why = "grids"
    else:
        why = "skipped" if not pair.has_own_steps() else "separate" if skipped else "alone"
    ends = tuple(_as_stored(value) if why in OF_FILES else f"ends at {show(value.shape)}" for value in pair.values)
    headers = [value.source.header for value in pair.values if value.source]
    transposed = any(header.transposed and not header.located for header in headers)
    misaligned = Misaligned(why, tuple(skipped), used_at, ends, (_gap(pair, why), _gap(pair.swapped, why)), transposed)
    return Event(misaligned, severity, parting.step, (pair.key, pair.partner))


def _gap(pair: Pair, why: WhyApart) -> str:
    mine, theirs = (value.source for value in pair.values)
    if why not in OF_FILES or mine is None or theirs is None:
        return f"does not lie on '{pair.partner}'"
    if mine.header.located and theirs.header.located and header_is_blank(pair.plan.roles, theirs, mine):
        return "has a blank affine"
    own, other = (_geometry(source) for source in (mine, theirs))
    if differing := next(((a, b) for a, b in zip(own, other) if a != b), None):
        return f"is {differing[0]}, and '{pair.partner}' is {differing[1]}"
    apart = dist(mine.header.affine[3::4], theirs.header.affine[3::4])
    return f"lies {apart:.3g} mm from '{pair.partner}'" if apart else f"is tilted against '{pair.partner}'"


def _geometry(source: Source) -> list[str]:
    header, rank = source.header, min(len(source.size), 3)
    if not header.located:
        return [show(source.size), f"read {'transposed, as (column, row)' if header.transposed else 'as stored'}"]
    voxel = "x".join(f"{length:.3g}" for length in spacing(header.affine)[:rank])
    return [show(source.size), axcodes(header.affine, rank), f"{voxel} mm"]


def _as_stored(value: Value) -> str:
    assert value.source is not None
    header, stored = value.source.header, ", ".join(_geometry(value.source))
    origin = ", ".join(f"{at:.4g}" for at in header.affine[3::4][: len(value.source.size)])
    return f"is {stored}{private(f', from ({origin})') if header.located else ''}"
