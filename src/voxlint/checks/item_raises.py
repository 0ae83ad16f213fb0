"""Reading an item of the data set raises.

A DataLoader meets the exception only when it reaches that item, which may be hours into training. An ``IndexError``
on the last items usually means that ``__len__`` counts more than ``__getitem__`` can give.

Bad:
    class Slices(torch.utils.data.Dataset):
        def __len__(self):
            return 5

        def __getitem__(self, index):
            return torch.zeros(4, 8, 8)[index]

    check_dataset(Slices())

Good:
    class Slices(torch.utils.data.Dataset):
        def __len__(self):
            return 4

        def __getitem__(self, index):
            return torch.zeros(4, 8, 8)[index]

    check_dataset(Slices())
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from voxlint.analysis.datasets.items import Raised
from voxlint.analysis.subjects import ReadItems
from voxlint.model.case import Case
from voxlint.model.finding import Finding, Reason
from voxlint.model.wording import case_names, share, verb

CODE = "item-raises"


def find(items: ReadItems) -> Iterator[Finding]:
    return findings(items.reading.raised, items.cases, items.stream)


def findings(raised: Mapping[int, Raised], cases: Sequence[Case], stream: bool) -> Iterator[Finding]:
    """One finding for each exception class and line of code."""
    groups: dict[tuple[str, str, bool, str], list[int]] = {}
    for index, error in raised.items():
        groups.setdefault((error.kind or error.text, error.where, error.refused, error.step), []).append(index)
    for (kind, where, refused, step), indices in groups.items():
        some, place = share(len(indices), len(cases)), f" at {where}" if where else ""
        text, details = raised[indices[0]].text, (case_names(cases, indices, most=8),)
        reasons = {index: Reason(None, raised[index].text) for index in indices}
        if refused:
            message = f"{some} could not be read here{place}, and went unchecked"
            fix = "check them by a real run; or, if they write, turn that off for the check"
            yield Finding(
                CODE, "note", (), None, tuple(indices), message, fix, (*details, text), reasons=reasons, is_gap=True
            )
            continue
        fix = f"run dataset[{indices[0]}] to see the traceback; mend the cause, or leave those items out"
        if stream:
            fix = "iterate over the data set to see the traceback, and mend the cause"
        elif kind == "IndexError" and 0 < indices[0] == len(cases) - len(indices):
            fix = f"make __len__ return {indices[0]}, the number of items that exist"
        if step:
            place = f" in {step},{place}" if place else f" in {step}"
        message = f"{some} {verb(indices, 'raises', 'raise')} {kind}{place}"
        yield Finding(
            CODE, "error", (), None, tuple(indices), message, fix, details, text, raises_at="item", reasons=reasons
        )
