"""Probes a last step that gives a tuple or a bare array, for the collate, as if it gave a dictionary."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping
from functools import partial
from typing import Any

from voxlint.engine.stage import Callee, Outcome, Stage
from voxlint.model.names import KeyRoles
from voxlint.model.value import Value
from voxlint.probe.experiment import differs
from voxlint.probe.paints import likeness
from voxlint.runtime.errors import call_out
from voxlint.runtime.structure import array_kind


class AsDictionary:
    def __init__(self, transform: Any, names: list[Hashable]) -> None:
        self.transform, self.names = transform, names

    def __call__(self, data: Any) -> dict[Hashable, Any]:
        return dict(zip(self.names, _entries(call_out(self.transform, data))))


def _entries(output: Any) -> tuple[Any, ...]:
    return output if isinstance(output, tuple) else (output,)


def as_dictionary(
    callee: Callee,
    values: Mapping[Hashable, Value],
    identifying: Collection[Hashable],
    outcome: Outcome,
    roles: KeyRoles,
) -> AsDictionary | None:
    """Wrap the step so that each output is named after the key that it follows; ``None`` if it gives no array."""
    entries = _entries(outcome.output)
    if outcome.error is not None or not any(map(array_kind, entries)):
        return None
    shapes = {key: tuple(getattr(held, "shape", ())) for key, held in outcome.inputs.items()}
    stage = Stage(callee, values, shapes, identifying=identifying)
    data = stage.data(paint=partial(likeness, roles))
    usual = _entries(stage.call(data).output)
    followers: dict[Hashable, list[int]] = {}
    for key, held in data.items():
        if array_kind(held):
            changed = _entries(stage.call({**data, key: 3 * held + 1}).output)
            following = (
                at for at, pair in enumerate(zip(usual, changed)) if len(usual) == len(changed) and differs(*pair)
            )
        else:
            following = (at for at, entry in enumerate(usual) if not differs(held, entry))
        followers[key] = list(following)
    names: dict[int, Hashable] = {}
    # A label may reach the image's output too, as a mask or a further channel, so the keys with one output come first.
    for key in sorted(followers, key=lambda key: len(followers[key])):
        names.setdefault(next((at for at in followers[key] if at not in names), -1), key)
    return AsDictionary(callee.transform, [names.get(at, f"output {at}") for at in range(len(entries))])
