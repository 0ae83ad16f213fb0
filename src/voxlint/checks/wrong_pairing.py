"""A case's files belong to different patients.

Two folders that are sorted and zipped go out of step when one lacks a file, or when their names sort differently:
`case10_0000` comes before `case1_0000`, but `case1.` before `case10.`. It shows where the names in the list follow a
pattern and some break it, or where one label file serves two images while the others have their own. Names that share
nothing stay quiet, as do pairs that their folders or their headers bear out.

Bad:
    images, labels = [scan(f"ct_{n}") for n in (1, 10, 2)], [mask(f"seg_{n}") for n in (1, 2, 10)]
    check_pipeline([load], keys, [dict(zip(keys, files)) for files in zip(images, labels)])
Good:
    check_pipeline([load], keys, [{"image": scan(f"ct_{n}"), "label": mask(f"seg_{n}")} for n in (1, 2, 10)])
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from voxlint.analysis.listing.columns import columns_of
from voxlint.analysis.listing.partners import Partners, partners_of, shared_labels
from voxlint.analysis.run import Run
from voxlint.model.case import DataRoot
from voxlint.model.finding import Finding
from voxlint.model.privacy import private

_FIX = "build each path from the case's id, and do not zip two listings"


def find(run: Run) -> Iterator[Finding]:
    if len(run.cases) < 2:
        return
    for partners in partners_of(run.once(columns_of)):
        column, image, _, crossed, off_by_one = partners
        keys = (column.key, image.key)
        if crossed:
            reasons = {
                case: f"{column} is named after " + ("no listed image" if owner is None else f"case {owner}")
                for case, owner in crossed.items()
            }
            message = f"{column} is listed with another case's {image}, to judge by their names"
            details = _pairs(run, partners, crossed)
            yield run.about_cases(
                "wrong-pairing", "note" if off_by_one else "warning", keys, reasons, message, _FIX, details
            )
        elif shared := shared_labels(partners):
            reasons = {case: f"case {other} has the same {column}" for case, other in shared.items()}
            message = f"one file is the {column} of different images"
            yield run.about_cases(
                "wrong-pairing", "warning", keys, reasons, message, _FIX, _pairs(run, partners, shared)
            )


def _pairs(run: Run, partners: Partners, cases: Iterable[int]) -> list[str]:
    root, columns = DataRoot(run.cases), (partners.image, partners.column)
    return [
        private(" with ".join(root.shortened(column.files[case]) for column in columns), f"see case {case}")
        for case in sorted(cases)[:2]
    ]
