"""Whether a key is an image, a label or something else: by name, by use, by dtype and, at need, by its values."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from functools import cache, partial
from itertools import islice

import numpy as np

from voxlint.analysis.sampled_cases import SampledCases
from voxlint.analysis.values.evaluator import after
from voxlint.engine.plan import Plan, PlanStep
from voxlint.engine.traits import Trait
from voxlint.model.case import Role
from voxlint.model.history import (
    Operation,
    Relabel,
    UserCode,
)
from voxlint.model.names import KeyRoles
from voxlint.model.value import Source, Value
from voxlint.readers.case_voxels import CaseVoxels
from voxlint.readers.profiles import Profile, stated_classes
from voxlint.rules.sampling import is_nearest

_PICTURES = frozenset(("png", "jpeg", "bmp", "tiff"))
LOOKS_FOR_A_LABEL = 2  # that must hold classes, to make a label of what seemed an image


class Roles(KeyRoles):
    """The table of roles of one check, with what the steps and the voxels show.

    What it says of a case follows from that case and the sampled cases alone.
    """

    def __init__(self, plan: Plan, sampled: SampledCases) -> None:
        super().__init__(plan.roles.labels)
        self._plan, self._sampled = plan, sampled
        self._by_use = cache(partial(_by_use, plan.steps))
        self._guesses: dict[Hashable, tuple[Role, bool]] = {}
        self.overturned: dict[Hashable, Role] = {}  # by the voxels; kept for the report, and never consulted

    def guess(self, key: Hashable, value: Value) -> Role:
        """The key's likely role, without reading a file."""
        return self._guess(key, value)[0]

    def settle(self, key: Hashable, value: Value, voxels: CaseVoxels | None = None) -> str:
        """The role on which a verdict hangs.

        One sampled case that bears a guess out keeps it, whatever the others hold.
        """
        role, certain = self._guess(key, value)
        if certain or not value.is_image or value.source is None:
            return role.name
        is_label, own = role.name == "label", voxels and voxels.profile(value.source)
        if own and not own.is_blank and own.is_label == is_label:
            return role.name
        telling = (look.profile for look in self._sampled.arrays(value.source.key) if not look.profile.is_blank)
        against = []
        for profile in islice(telling, None if is_label else LOOKS_FOR_A_LABEL):
            if profile.is_label == is_label:
                return role.name
            against.append(profile)
        if against and is_label and self.use_as_classes(key) and not any(map(is_soft, against)):
            return role.name  # and its values are a finding
        if against and is_label and all(profile.is_probability for profile in against):
            role = self.overturned[key] = Role("soft label", "it holds probabilities")
        elif against and is_label:
            role = self.overturned[key] = Role("image", "its values are not classes")
        elif against:
            count = len(against[0].classes or ()) or "only whole"
            role = self.overturned[key] = Role("label", f"it holds {count} values")
        return role.name

    def use_as_classes(self, key: Hashable) -> str | None:
        """What takes the key's values for classes, if anything does."""
        if self.labels is not None:
            return "labels=" if key in self.labels else None
        used = None if self.stated(key) in ("image", "weight") else self._by_use(key)
        return used.why if used and used.name == "label" else None

    def is_meant_as_label(self, key: Hashable) -> bool:
        """Whether the key is meant as a label, whatever its files hold."""
        return self.use_as_classes(key) is not None or self.is_label_map(key)

    def _guess(self, key: Hashable, value: Value) -> tuple[Role, bool]:
        if not value.is_image or (source := value.source) is None:
            return _of_other(self.stated(key), value), False
        stored = (source.key, source.header.dtype, source.header.format, stated_classes(source) is None)
        evidence = (key, value.history, value.copied, stored)
        if evidence not in self._guesses:
            self._guesses[evidence] = self._infer(key, value, source)
        return self._guesses[evidence]

    def _infer(self, key: Hashable, value: Value, source: Source) -> tuple[Role, bool]:
        """The role, and whether it is certain."""
        named, origin = self.stated(key), source.key
        if self.labels is not None and (key in self.labels or (origin in self.labels and named != "image")):
            return Role("label", "labels="), True
        role, certain = self._by_evidence(key, value, source)
        if self.labels is not None:
            return (Role("image", "not in labels=") if role.name == "label" else role), True
        return role, certain

    def _by_evidence(self, key: Hashable, value: Value, source: Source) -> tuple[Role, bool]:
        named, ops = self.stated(key), list(value.history.ops())
        if named == "weight":
            return Role("weight", "its name"), True
        if named != "image" or key != source.key:
            for op in ops:
                if makes_classes(self._plan, op):
                    return Role("label", f"step {op.step} makes classes of it"), True
        if self.is_plain_image(key):
            return Role("image", "its name"), True
        if stated_classes(source) is not None:
            return Role("label", "its Spec has classes"), True
        if value.copied and self.is_plain_image(source.key):
            return Role("image", f"made from '{source.key}'"), True
        if named == "label":
            return Role("label", "its name"), False
        if used := self._by_use(key):
            return used, used.name == "weight"
        if source.key != key:
            role, certain = self._by_evidence(source.key, value, source)
            return Role(role.name, f"made from '{source.key}'"), certain
        is_picture = source.header.format in _PICTURES or (source.header.format == "spec" and len(source.size) < 3)
        if source.header.dtype == "bool" or (source.header.dtype == "uint8" and not is_picture):
            return Role("label", f"stored as {source.header.dtype}"), False
        return Role("image", "its name" if named == "image" else "nothing says otherwise"), False


def is_soft(profile: Profile) -> bool:
    """Whether values that are no classes may yet be a label: probabilities, a heat map, a blurred mask."""
    return profile.is_blurred or 0 <= profile.summary.low <= profile.summary.high <= 1


def _of_other(named: str | None, value: Value) -> Role:
    if named in ("boxes", "points"):
        return Role("boxes" if named == "boxes" else "points", "its name")
    if named == "label" and value.kind != "unknown" and not value.is_file:
        return Role("class", "its name, and it is not an image")
    return Role("other", "it is not an image")


def makes_classes(plan: Plan, op: Operation) -> bool:
    """Whether the operation gives classes, whatever it is given. User code is asked only about a label's key."""
    if isinstance(op, UserCode):
        return plan.roles.is_label_map(op.key) and _gives_few(op)
    return isinstance(op, Relabel) and relabels_to_classes(plan.steps[op.step], op)


def relabels_to_classes(step: PlanStep, op: Relabel) -> bool:
    if step.facts.relabelling.result == "discretised":
        return bool(step.argument("argmax", op.key)) or step.argument("threshold", op.key) is not None
    return step.facts.relabelling.makes_classes


def _gives_few(op: UserCode) -> bool:
    output = after(op, np.linspace(-0.3, 250.3, 40))
    return output is not None and len(np.unique(output)) <= 8 and bool((output.astype(float) % 1 == 0).all())


def _by_use(steps: Iterable[PlanStep], key: Hashable) -> Role | None:
    for step in steps:
        if step.rule is None:
            continue
        for guide in step.facts.guides:
            if guide.key == key:
                return Role(guide.role, f"{guide.argument} of step {step.index}")
        if key in step.keys:
            if step.argument("argmax", key):
                return None  # it holds scores until then
            if step.has(Trait.TAKES_CLASSES) or step.argument("to_onehot", key):
                return Role("label", f"step {step.index} treats it as classes")
            if (
                step.spatial
                and is_nearest(step.argument("mode", key))
                and not all(map(is_nearest, step.per_key("mode")))
            ):
                return Role("label", f"nearest mode in step {step.index}")
    return None
