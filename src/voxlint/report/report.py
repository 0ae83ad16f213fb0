"""The result of a check."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

from voxlint.model.finding import SEVERITIES, Finding, retold_clause
from voxlint.model.layout import Batching
from voxlint.model.size import Exact, Span, either, public
from voxlint.report.content import Memory, ReportContent, Subject

if TYPE_CHECKING:
    from os import PathLike
    from pathlib import Path

    from voxlint.replay.confirm import Confirmation
    from voxlint.replay.overlay import Preview
    from voxlint.replay.repair import Repaired

__all__ = ["Memory", "Report", "Subject"]


class Report(ReportContent):
    """The result of a check.

    It is true when there is no error and no warning. ``complete`` says whether all of it could be checked.
    """

    @staticmethod
    def of(findings: Sequence[Finding], title: str = "", location: str = "") -> Report:
        """A report that has neither steps nor cases."""
        return Report(findings, [], [], Subject(None, (), Batching(1)), title=title, location=location)

    def adding(self, finding: Finding) -> Report:
        """A copy with one more finding, which comes after those of its severity."""
        findings = sorted([*self.findings, finding], key=lambda each: SEVERITIES.index(each.severity))
        return replace(self, findings=findings)

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        from voxlint.report.text import styled

        return styled(self).plain

    def __repr__(self) -> str:
        from voxlint.report.phrases import one_line

        return f"<Report: {one_line(self)}>"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        from voxlint.report.markup import fragment

        return fragment(self)

    def print(self) -> None:
        """Print the text report, in colour on a terminal."""
        from voxlint.report.formats import show

        show([self])

    def save(self, path: str | PathLike[str], *, redact: bool = True) -> Path:
        """Write a .html, .json, .md, .csv or .txt file.

        Unless ``redact`` is false, it holds no value from a sample and names cases by number. JSON and CSV, which
        are work lists, add each file's path below the data's root.
        """
        from voxlint.report.formats import save

        return save([self], path, redact=redact)

    def save_cases(self, path: str | PathLike[str], which: Literal["bad", "clean"]) -> Path:
        """Write the bad or the clean samples as a .json or .csv data list, with their paths as they were given."""
        from voxlint.report.formats import save_cases

        return save_cases(self, path, which)

    def preview(self, case: int | None = None, *, seed: int = 0) -> Preview:
        """Really run one case, and picture each label over its image, before and after."""
        from voxlint.replay.preview import preview

        return preview(self, case, seed)

    def reworded(self, change: Callable[[str], str]) -> Report:
        """A copy with ``change`` applied to the findings and the ``unchecked`` clauses, in both of their wordings."""
        findings = [finding.reworded(lambda wording: wording.mapped(change)) for finding in self.findings]
        shared = {change(full): change(text) for full, text in self.shared_texts.items()} | dict(self.shared_texts)
        unchecked = [retold_clause(clause, change) for clause in self.unchecked]
        return replace(self, findings=findings, unchecked=unchecked, shared_texts=shared)

    def clean_samples(self) -> list[Any]:
        """The data list without its bad cases."""
        if not (clean := self.clean_cases):
            raise ValueError("no case is clean; mend the findings that hold for all of them, or ignore those, first")
        return [self.subject.samples[case] for case in clean]

    def shape(self, key: Hashable, case: int = 0) -> tuple[Exact | Span, ...] | None:
        """The final shape of one output item, channel first; ``None`` if even its rank is unknown."""
        layouts = self.cases[case].outputs
        leaves = [leaf for layout in layouts for leaf in layout.leaves if leaf.path == (key,)]
        if layouts and not leaves:
            known = sorted({str(leaf.path[0]) for layout in layouts for leaf in layout.leaves if leaf.path})
            raise KeyError(f"the output of case {case} has no key {key!r}; it has {', '.join(known)}")
        if len({len(leaf.shape) for leaf in leaves}) != 1 or any(leaf.kind == "unknown" for leaf in leaves):
            return None
        shape = leaves[0].shape
        for leaf in leaves[1:]:
            shape = tuple(either(first, second, 0) for first, second in zip(shape, leaf.shape))
        return public(shape)

    def confirm(self) -> Confirmation:
        """Run real MONAI on the cases and seeds that show each error."""
        from voxlint.replay.confirm import confirm

        return confirm(self)

    def repaired(self) -> Repaired:
        """A new ``Compose`` with the unambiguous fixes applied. The checked pipeline is untouched."""
        from voxlint.replay.repair import repair

        return repair(self)
