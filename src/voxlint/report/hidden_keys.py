"""Keeps out of a shared report the keys that no step names, since a key may be a patient's name."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from typing import TypeVar

from voxlint.model.case import Case
from voxlint.model.finding import Finding, Reason, Wording
from voxlint.model.layout import Layout
from voxlint.model.names import is_common_name
from voxlint.model.step import Step
from voxlint.report.content import ReportContent

_Held = TypeVar("_Held")


def with_keys_hidden(report: ReportContent) -> ReportContent:
    """A copy in which each key that no step names is "key 1", "key 2" and so on."""
    layouts = {id(layout): layout for case in report.cases for layout in case.outputs}.values()
    named = {key for step in report.steps for key in step.named}
    present = [key for step in report.steps for key in (*step.shapes, *step.reads, *step.writes, *step.removes)]
    present += [*report.roles, *(key for finding in report.findings for key in (*finding.keys, *finding.quoted_keys))]
    present += [part for layout in layouts for leaf in layout.leaves for part in leaf.path]
    present += {key: None for case in report.cases for key in case.inputs}
    named |= _used_in_every_case(report, layouts)
    hidden = [
        key for key in dict.fromkeys(present) if isinstance(key, str) and not (key in named or is_common_name(key))
    ]
    return _Renaming(hidden).of_report(report) if hidden else report


def _used_in_every_case(report: ReportContent, layouts: Iterable[Layout]) -> set[Hashable]:
    """The keys that all of several cases have, and that so are nobody's name.

    The user's own code names its keys where they cannot be seen.
    """
    if len(report.cases) < 2:
        return set()
    keys = [{leaf.path[0] for leaf in layout.leaves if leaf.path} for layout in layouts]
    in_all = set.intersection(*keys) if keys else set()
    steps = [step for step in report.steps if not step.part]
    used = {key for step in steps if step.basis == "probe" for key in (*step.reads, *step.writes)}
    return in_all & used if steps else in_all


class _Renaming:
    def __init__(self, keys: list[str]) -> None:
        self._names: dict[Hashable, str] = {key: f"key {number}" for number, key in enumerate(keys, 1)}
        self._layouts: dict[int, Layout] = {}

    def of_report(self, report: ReportContent) -> ReportContent:
        return replace(
            report.retold(self._text),
            findings=list(map(self._finding, report.findings)),
            steps=list(map(self._step, report.steps)),
            cases=list(map(self._case, report.cases)),
            roles={self._key(key): role._replace(why=self._text(role.why)) for key, role in report.roles.items()},
        )

    def _key(self, key: Hashable) -> Hashable:
        return self._names.get(key, key)

    def _keys(self, keys: Iterable[Hashable]) -> tuple[Hashable, ...]:
        return tuple(map(self._key, keys))

    def _entries(self, entries: Mapping[Hashable, _Held]) -> dict[Hashable, _Held]:
        return {self._key(key): held for key, held in entries.items()}

    def _text(self, text: str) -> str:
        """The text with the keys renamed, where it quotes one or starts with one."""
        for key, name in self._names.items():
            if str(key) in text:
                quoted = rf"""(?<=['"]){re.escape(str(key))}(?=['"])|^{re.escape(str(key))}(?!\w)"""
                is_word = re.fullmatch(r"[a-z]+", str(key))  # which a sentence may hold for its own sake
                text = re.sub(quoted if is_word else rf"(?<!\w){re.escape(str(key))}(?!\w)", name, text)
        return text

    def _finding(self, finding: Finding) -> Finding:
        def renamed(wording: Wording) -> Wording:
            reasons = {case: Reason(self._key(key), text) for case, (key, text) in wording.reasons.items()}
            return wording._replace(reasons=reasons).mapped(self._text)

        return replace(finding.reworded(renamed), keys=self._keys(finding.keys))

    def _step(self, step: Step) -> Step:
        keys = {name: self._keys(getattr(step, name)) for name in ("reads", "writes", "creates", "removes")}
        return replace(step, shapes=self._entries(step.shapes), arguments=self._text(step.arguments), **keys)  # type: ignore[arg-type]

    def _case(self, case: Case) -> Case:
        inputs = {
            key: given._replace(delivered=tuple(each._replace(key=self._key(each.key)) for each in given.delivered))
            for key, given in self._entries(case.inputs).items()
        }
        return Case(inputs, tuple(map(self._layout, case.outputs)), case.split)

    def _layout(self, layout: Layout) -> Layout:
        if id(layout) not in self._layouts:
            leaves = tuple(leaf._replace(path=self._keys(leaf.path)) for leaf in layout.leaves)
            self._layouts[id(layout)] = layout._replace(leaves=leaves)
        return self._layouts[id(layout)]
