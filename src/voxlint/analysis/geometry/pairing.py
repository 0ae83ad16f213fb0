"""Which keys must lie on each other, and which may go their own way."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping

from voxlint.analysis.roles import Roles
from voxlint.engine.context import Context
from voxlint.engine.traits import Trait
from voxlint.model.value import Value

Images = Mapping[Hashable, Value]


class Pairing:
    """Decides which keys of a case must be aligned."""

    def __init__(self, roles: Roles, keys: Collection[Hashable] | None) -> None:
        self._roles, self._keys = roles, keys

    def outputs(self, context: Context, images: Images) -> dict[Hashable, str]:
        """The keys that must still be in place at the end, with their roles."""
        roles = {
            key: self._roles.settle(key, images[key], context.voxels)
            for key in images
            if self._matters(context, key, images)
        }
        origins = {key: (source.key, role) for key, role in roles.items() if (source := images[key].source)}
        # A copy counts only where the original is gone, or differs in role.
        originals = {origin for key, origin in origins.items() if not images[key].copied}
        return {key: role for key, role in roles.items() if not images[key].copied or origins[key] not in originals}

    def _matters(self, context: Context, key: Hashable, images: Images) -> bool:
        value, steps = images[key], context.plan.steps
        if self._keys is not None and key not in self._keys and not (value.source and value.source.key in self._keys):
            return False
        if any(step.has(Trait.INVERTS) and key in step.keys for step in steps):
            return False  # it is meant to go back to the file's grid
        return not self._is_used_up(context, key, images)

    def _is_used_up(self, context: Context, key: Hashable, images: Images) -> bool:
        """Whether the key is a helper or a source of a concatenation, which need only be in place at its last use."""
        uses = [use for use in context.uses if use.helper == key]
        if not uses:
            return False
        if joins := [use for use in uses if use.how == "concat"]:
            return all(key not in context.visits[use.step].writes for use in joins)
        if images[key].copied:
            return True
        if self._roles.is_target(key) or self._is_picture(key, images):
            return False
        if any(step.spatial and key in step.keys for step in context.plan.steps[uses[-1].step + 1 :]):
            return False  # it is still taken along
        other_labels = any(other != key and self._roles.settle(other, images[other]) == "label" for other in images)
        return other_labels or self._roles.is_helper(key) or all(use.how != "guide" for use in uses)

    def belong_together(self, values: Images, key: Hashable, other: Hashable) -> bool:
        """Whether two keys must lie on each other, unlike two views of one image or the two sides of a registration."""
        mine, theirs = values[key].source, values[other].source
        pictures = [self._is_picture(name, values) for name in (key, other)]
        if mine and theirs and mine.key == theirs.key:
            return pictures[0] != pictures[1]
        if self._roles.qualifier(key) == self._roles.qualifier(other):
            return True
        if self._roles.is_registration_side(key) or self._roles.is_registration_side(other):
            return not (self._roles.qualifier(key) and self._roles.qualifier(other)) and not all(pictures)
        complete = [self._has_image_and_label(values, self._roles.qualifier(name)) for name in (key, other)]
        return not (complete[0] and (complete[1] or not pictures[0]))

    def _has_image_and_label(self, values: Images, wanted: frozenset[str]) -> bool:
        named = (name for name, value in values.items() if value.is_image and self._roles.qualifier(name) == wanted)
        return len({self._is_picture(name, values) for name in named}) == 2

    def _is_picture(self, key: Hashable, values: Images) -> bool:
        return self._roles.settle(key, values[key]) == "image"
