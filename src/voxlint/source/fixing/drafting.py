"""Writes a finding's edits into documents, as the author would. Whether they work is for a new check to say."""

from __future__ import annotations

import inspect
import re
from collections.abc import Hashable, Sequence

import monai.transforms

from voxlint.analysis.fixes.per_key import is_per_key
from voxlint.model.edits import Change, Insert, Override, Rewrite, Twin
from voxlint.model.finding import Finding
from voxlint.model.step import Step
from voxlint.report.report import Report
from voxlint.source.fixing.document import COMPUTED, Argument, Call, Document, Node, NoEdit, Span, is_plain
from voxlint.source.fixing.places import Documents, location_of
from voxlint.source.fixing.python import PythonDocument


class _Site:
    """One call, which is followed through the edits of its document."""

    def __init__(self, document: Document, call: Call, name: str, step: Step | None = None) -> None:
        self.document, self.name = document, name
        self.keys, self.singles = (step.keys, step.singles) if step else ((), ())
        self._anchor, self._version = call.anchor, document.version
        argument = self.argument("keys")
        items = (argument and argument.node.items) or ()
        # The code for each key, as it was before any edit.
        codes = [document.source(each.span) for each in items]
        self.spellings = dict(zip(self.keys, codes)) if len(codes) == len(self.keys) else {}

    @property
    def call(self) -> Call:
        return self.document.call_at(self.document.moved(self._anchor, self._version))

    def argument(self, name: str) -> Argument | None:
        call = self.call
        return {**dict(zip(_parameters(self.name), call.positional)), **call.named}.get(name)

    def source(self, name: str) -> str | None:
        argument = self.argument(name)
        return self.document.source(argument.node.span) if argument else None

    def set(self, name: str, code: str) -> None:
        document, call = self.document, self.call
        if argument := self.argument(name):
            start = argument.node.span.start
            if document.source(argument.node.span).startswith("-") and argument.node.items:  # a list without brackets
                start, code = document.text.index(":", argument.span.start) + 1, f" {code}"
            document.splice(Span(start, argument.node.span.end), code)
            return
        if any(document.source(part).startswith("*") for part in call.parts):
            raise NoEdit(f"the call unpacks its arguments, which may hold {name}")
        entry = document.argument_name(name) + document.separator + code
        if call.parts:
            document.insert(call.parts, -1, entry, after=True)
        else:
            document.splice(Span(call.span.end - 1, call.span.end - 1), entry)

    def remove(self, name: str) -> None:
        if (argument := self.call.named.get(name)) is None:
            raise NoEdit(f"the argument {name} is not written by name in the call")
        self.document.delete(self.call.parts, self.call.parts.index(argument.span))

    def set_items(self, name: str, wanted: Sequence[tuple[int | None, str]]) -> None:
        """Edit a list in place. Each item has its position there, or ``None`` if it is new and goes last."""

        def parts() -> list[Span]:
            argument = self.argument(name)
            if argument is None or argument.node.items is None:
                raise NoEdit("the edited code would not parse")
            return [item.span for item in argument.node.items]

        dropped = set(range(len(parts()))) - {position for position, _ in wanted}
        for position, code in wanted:
            if position is None:
                self.document.insert(parts(), -1, code, after=True)
            elif self.document.source(parts()[position]) != code:
                self.document.splice(parts()[position], code)
        for position in sorted(dropped, reverse=True):
            self.document.delete(parts(), position)


def _parameters(name: str) -> list[str]:
    known = getattr(monai.transforms, name, None)
    return list(inspect.signature(known).parameters) if known else ["keys"]


class Drafter:
    """Makes the edits of one finding. A variable such as ``mode=MODE`` stays in use. Its methods raise ``NoEdit``."""

    def __init__(self, documents: Documents, report: Report, finding: Finding) -> None:
        self._documents, self._report, self._finding = documents, report, finding
        self._sites: dict[int, _Site] = {}
        self._unplaced: dict[int, NoEdit] = {}
        for index, step in enumerate(report.steps):
            try:
                call = documents.step(report, index)
                self._sites[index] = _Site(documents.at(step.location), call, step.name, step)
            except NoEdit as why:
                self._unplaced[index] = why

    def draft(self) -> None:
        if self._finding.rewrite:
            self._rewrite(self._finding.rewrite)
        if overrides := [edit for edit in self._finding.edits if isinstance(edit, Override)]:
            self._override(overrides)
        for edit in sorted(self._finding.edits, key=lambda edit: isinstance(edit, Change)):  # twins copy the old step
            if edit.step in self._unplaced:
                raise self._unplaced[edit.step]
            site = self._sites[edit.step]
            if isinstance(edit, Change):
                self._change(site, edit)
            elif not isinstance(edit, Insert | Twin | Override):
                raise NoEdit("it takes a step of your own")
            elif within := not isinstance(edit, Override) and self._report.steps[edit.step].within:
                raise NoEdit(f"a new step would be a choice of its own in {within}")
            elif isinstance(edit, Insert):
                self._insert(site, edit)
            elif isinstance(edit, Twin):
                self._twin(site, edit)

    def _rewrite(self, rewrite: Rewrite) -> None:
        location = location_of(self._report, self._finding)
        document = self._documents.at(location)
        if rewrite.home is not None:
            document.move(document.line_of(location), rewrite.name, rewrite.home)
            return
        site = _Site(document, self._documents.subject(self._report, self._finding), rewrite.new_name or rewrite.name)
        if rewrite.new_name and len(site.call.positional) > rewrite.new_name.endswith("d"):
            raise NoEdit(f"{rewrite.new_name} takes its arguments in another order, and they are given by position")
        for name in rewrite.removed:
            site.remove(name)
        for old, new in rewrite.renamed:
            if argument := site.call.named.get(old):
                start = document.text.index(old, argument.span.start)
                document.splice(Span(start, start + len(old)), new)
        for name, value in (*rewrite.arguments, *(each for each in rewrite.defaults if not site.argument(each[0]))):
            site.set(name, self._code(site, value))
        if rewrite.new_name:
            document.rename(site.call, rewrite)

    def _change(self, site: _Site, change: Change) -> None:
        keys = [*(key for key in site.keys if key not in change.dropped + change.added), *change.added]
        positions = [site.keys.index(key) if key in site.keys and key not in change.added else None for key in keys]
        given = dict(change.arguments)
        if change.added or change.dropped:
            self._set_keys(site, keys, positions)
            for name in (
                name for name in _parameters(site.name) if is_per_key(name) and name not in given
            ):  # those that are alike for all keys
                argument = site.argument(name)
                if argument and (items := argument.node.items) and len(items) == len(site.keys):
                    site.set_items(name, [(at, site.document.source(items[at or 0].span)) for at in positions])
        for name, value in given.items():
            if is_per_key(name) and isinstance(value, tuple) and len(value) == len(keys):
                self._set_per_key(site, name, list(zip(keys, positions, value)))
            else:
                site.set(name, self._code(site, value))

    def _set_keys(self, site: _Site, keys: Sequence[Hashable], positions: Sequence[int | None]) -> None:
        if (argument := site.argument("keys")) is None:
            raise NoEdit("its keys are not written in the call")
        items, written = argument.node.items, site.document.source(argument.node.span)
        if items and len(items) == len(site.keys):
            codes = [
                self._key(site, key) if at is None else site.document.source(items[at].span)
                for key, at in zip(keys, positions)
            ]
            site.set_items("keys", list(zip(positions, codes)))
        elif argument.node.value is not COMPUTED or not isinstance(site.document, PythonDocument):
            site.set("keys", self._keys(site, keys))
        else:  # a variable, which may hold other keys in another pipeline
            written = _operand(written)
            if dropped := [self._key(site, key) for key in site.keys if key not in keys]:
                test = f"!= {dropped[0]}" if len(dropped) == 1 else f"not in {site.document.sequence(dropped)}"
                written = f"[key for key in {written} if key {test}]"
            if added := [self._key(site, key) for key in keys if key not in site.keys]:
                star = "" if "keys" in site.singles else "*"
                written = f"[{', '.join([star + written, *added])}]"
            site.set("keys", written)

    def _set_per_key(self, site: _Site, name: str, wanted: Sequence[tuple[Hashable, int | None, object]]) -> None:
        document, argument = site.document, site.argument(name)
        old: list[tuple[object, str]] = []  # the value and code for each of its keys
        items = argument and argument.node.items
        if items and len(items) == len(site.keys):
            old = [(item.value, document.source(item.span)) for item in items]
        elif argument and not items:
            old = self._spread(site, name, argument.node)
        codes: dict[int, str] = {}
        for index, (key, position, value) in enumerate(wanted):
            if old and position is not None:
                held, code = old[position]
                if held == value or (held is COMPUTED and key not in self._finding.keys):
                    codes[index] = code
        for index, (_, _, value) in enumerate(wanted):
            alike = [codes[other] for other in codes if wanted[other][2] == value and not is_plain(value)]
            alike += [code for held, code in old if held == value and type(held) is type(value)]
            if index not in codes:
                codes[index] = alike[0] if alike else self._code(site, value)
        if items and old:
            site.set_items(name, [(position, codes[index]) for index, (_, position, _) in enumerate(wanted)])
        else:
            site.set(name, document.sequence([codes[index] for index in range(len(wanted))]))

    def _spread(self, site: _Site, name: str, node: Node) -> list[tuple[object, str]]:
        """What an argument that is not written as a list gives to each key."""
        code = site.document.source(node.span)
        if node.value is not COMPUTED or name in site.singles:
            return [(node.value, code)] * len(site.keys)
        if isinstance(site.document, PythonDocument):
            return [(COMPUTED, f"{_operand(code)}[{position}]") for position in range(len(site.keys))]
        return []

    def _insert(self, site: _Site, edit: Insert) -> None:
        arguments = {"keys": self._keys(site, edit.keys)}
        for name, value in (*zip(_parameters(edit.name)[1:], edit.positional), *edit.arguments):
            arguments[name] = self._key(site, value) if name.startswith("key") else self._code(site, value)
        if "spatial_size" in arguments:
            arguments["spatial_size"] = self._size_of_crop(site, edit) or arguments["spatial_size"]
        step = site.document.new_step(edit.name, arguments, site.call)
        site.document.put(step, site.call, edit.after)

    def _size_of_crop(self, site: _Site, edit: Insert) -> str | None:
        """The variable that gives a crop its size, so that the pad before it keeps up."""
        for index, crop in self._sites.items():
            if (
                index >= edit.step
                and "Crop" in crop.name
                and (size := crop.argument("spatial_size") or crop.argument("roi_size"))
            ):
                if all(each.value is not COMPUTED for each in size.node.items or [size.node]):
                    return None
                if not self._shares_scope(site, crop):
                    raise NoEdit("the size of the crop is a variable that the pad cannot see")
                return crop.document.source(size.node.span)
        return None

    def _twin(self, site: _Site, edit: Twin) -> None:
        call, document = site.call, site.document
        offset = document.put(document.source(call.span), call, edit.after)
        copy = document.call_at(offset + call.anchor - call.span.start)
        twin = _Site(document, copy, site.name, self._report.steps[edit.step])
        twin.remove(edit.without)
        added = tuple(key for key in edit.keys if key not in site.keys)
        self._change(twin, Change(edit.step, edit.arguments, added, tuple(k for k in site.keys if k not in edit.keys)))

    def _override(self, edits: Sequence[Override]) -> None:
        location = self._report.location
        document = self._documents.at(location or self._report.steps[edits[0].step].location)
        lazy = [call for call in document.calls if call.name == "Compose" and "lazy" in call.named]
        if not location and len(lazy) != 1:
            raise NoEdit("it is not plain which Compose is to get the overrides")
        site = _Site(document, self._documents.call(location, "Compose") if location else lazy[0], "Compose")
        given = site.argument("overrides")
        held = (given and given.node.value) or {}
        if not isinstance(held, dict) or (given and "#" in document.source(given.node.span)):
            raise NoEdit("the overrides are not written out plainly in the Compose")
        for edit in edits:
            self._key(site, edit.key)
            held = {**held, edit.key: {**(held.get(edit.key) or {}), **dict(edit.options)}}
        site.set("overrides", self._code(site, held))

    def _keys(self, site: _Site, keys: Sequence[Hashable]) -> str:
        written = site.source("keys")
        if written and tuple(keys) == site.keys and "\n" not in written and not written.startswith(("-", "&")):
            return written
        codes = [self._key(site, key) for key in keys]
        return f"[{', '.join(codes)}]" if isinstance(site.document, PythonDocument) else site.document.sequence(codes)

    def _key(self, site: _Site, key: Hashable) -> str:
        """A key as the steps around spell it. One that the source never spells may be a made-up value."""
        for other in sorted(self._sites.values(), key=lambda other: other is not site):
            if key in other.spellings and self._shares_scope(site, other):
                return other.spellings[key]
        is_spelt = any(re.search(f"[\"']{re.escape(str(key))}[\"']", each.text) for each in self._documents.values())
        if isinstance(site.document, PythonDocument) and not is_spelt:
            raise NoEdit(f"the key {key!r} is not written out near the step")
        return self._code(site, key)

    def _shares_scope(self, site: _Site, other: _Site) -> bool:
        return other.document is site.document and other.call.scope == site.call.scope

    def _code(self, site: _Site, value: object) -> str:
        if not is_plain(value):
            raise NoEdit(f"{value!r} cannot be written as a literal")
        return site.document.code(value)


def _operand(code: str) -> str:
    return code if re.fullmatch(r"[\w.]+(\[[^\[\]]*\])*", code) else f"({code})"
