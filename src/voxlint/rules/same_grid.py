"""What the rules share for transforms that change values, channels or types, and leave the grid."""

from __future__ import annotations

from collections.abc import Callable, Hashable

from monai.transforms import Transform

from voxlint.engine.context import Context
from voxlint.engine.plan import PlanStep
from voxlint.engine.registry import rule
from voxlint.engine.traits import Facts, Trait
from voxlint.model.event import Raises
from voxlint.model.history import (
    Expect,
)
from voxlint.model.observations import SingleChannel, SizeMismatch
from voxlint.model.size import UNSURE, origin_of
from voxlint.model.value import Value
from voxlint.rules.channels import note_missing_channel
from voxlint.rules.dry_run import Behaviour, dry_run
from voxlint.rules.geometry import as_tuple

# Arguments that name further keys, with how the step uses them. The step runs without the optional ones.
_SIDE_KEYS = {"mask_key": "mask", "label_key": None, "image_key": None, "refer_keys": None}
_OPTIONAL_KEYS = ("mask_keys", "ref_image_keys", "label_keys")


def _side_keys(step: PlanStep) -> tuple[list[tuple[Hashable, str]], list[Hashable], bool]:
    needed = [(key, name) for name in _SIDE_KEYS for key in as_tuple(step.option(name)) if key is not None]
    optional = [key for name in _OPTIONAL_KEYS for key in as_tuple(step.option(name)) if key is not None]
    by_channel = True in step.per_key("channel_wise")
    return needed, optional, by_channel


def by_dry_run(
    names: str, behaviour: Behaviour, *traits: Trait, facts: Facts | Callable[[Transform], Facts] = Facts()
) -> None:
    """Register the rule that asks MONAI itself."""

    @rule(names, *traits, facts=facts, resizes=behaviour.kind != "intensity")
    def apply(transform: Transform, context: Context) -> None:
        needed, optional, by_channel = context.remembered("side keys", lambda: _side_keys(context.step))
        values = {key: context.read(key) for _, key in context.present()}
        sides = {key: context.read_array(key, name) for key, name in needed}
        sides.update({key: context.read(key) for key in optional if key in context.values})
        for key, value in values.items():
            if value.channel != 0 and (behaviour.needs_channel or by_channel):
                note_missing_channel(context, key, value)
            for side, name in needed:
                if how := _SIDE_KEYS[name]:
                    context.use(how, side, key)
                    _note_unsettled_fit(context, key, value, side, sides[side])
        if len(values) > 1 and behaviour.combines:
            (first_key, first), *others = values.items()
            for key, value in others:
                _note_unsettled_fit(context, key, value, first_key, first)
        if behaviour.kind == "relabel":
            _note_class_logic(transform, context, values)
        dry_run(context, behaviour, values, sides)


def _note_unsettled_fit(context: Context, key: Hashable, value: Value, side: Hashable, mask: Value) -> None:
    """The dry run shows only whether the typical sizes fit."""
    origin = origin_of(value.shape + mask.shape)
    unsettled = value.grid.size != mask.grid.size or mask.lead not in (1, value.lead)
    if origin and unsettled and value.is_array and mask.is_array:
        text = "RuntimeError: The size of tensor a must match the size of tensor b"
        shapes = (value.shape, mask.shape)
        context.may_fail(origin | UNSURE, Raises(SizeMismatch(shapes), text, key, side))


def _note_class_logic(transform: Transform, context: Context, values: dict[Hashable, Value]) -> None:
    """Record the classes that the step expects, and choices among one channel."""
    argument = context.step.argument
    for key, value in values.items():
        if not value.is_array:
            continue
        choice = next((name for name in ("argmax", "softmax") if argument(name, key)), None)
        if choice and transform.kwargs.get("dim", 0) == 0:
            if value.lead == 1:
                context.note(SingleChannel(choice), "warning", key)
            elif value.channel not in (0, None) or (value.channel is None and value.source and value.source.reader):
                note_missing_channel(context, key, value)
        if argument("to_onehot", key) and value.channel is None and value.lead != 1:
            note_missing_channel(context, key, value, rank=0)
        if expected := context.step.facts.relabelling.expected:
            values[key] = value.after(Expect(context.index, key, expected))
