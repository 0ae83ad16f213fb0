"""A label holds classes that a later step does not know.

One-hot encoding raises on a class beyond its width. The BraTS converter and `RandCropByLabelClassesd` pass over such
classes in silence. It needs the classes, from `voxels=True` or from a `Spec`.

Bad:
    check_pipeline([load, T.AsDiscreted("label", to_onehot=2)], keys, [pair])
Good:
    check_pipeline([load, T.AsDiscreted("label", to_onehot=3)], keys, [pair])
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import cast

from voxlint.analysis.run import Run
from voxlint.model.finding import Finding
from voxlint.model.harms import UnexpectedClass, shown
from voxlint.model.privacy import private
from voxlint.model.wording import quoted

MOST_CHANNELS = 255  # from here on, a class is a code for white or for "ignore"


def _found(what: UnexpectedClass) -> str:
    return private(shown(what.found), "others") if what.in_sample else shown(what.found)


def find(run: Run) -> Iterator[Finding]:
    mapping = run.spelling.name("MapLabelValue")
    for group in run.groups(UnexpectedClass):
        what, at, names = group.what, run.at(group.step), quoted(group.keys)
        if what.why == "one-hot":
            message = f"{at}, encodes classes 0 to {len(what.expected) - 1}, but {names} holds {_found(what)}"
            fix = f"renumber the classes from 0 first, with {mapping}"
            found = [value for event in group.by_case.values() for value in cast(UnexpectedClass, event.what).found]
            if min(found) >= 0 and max(found) < MOST_CHANNELS:
                width = str(int(max(found)) + 1)
                width = private(width, "more") if what.in_sample else width
                fix = f"set to_onehot={width}, which counts the background, or {fix}"
        else:
            message = f"{at}, knows only classes {shown(what.expected)}, but {names} holds {_found(what)}"
            fix = f"give the step these classes (et_label, num_classes), or renumber them first with {mapping}"
        yield run.finding(group, message, fix, reason=lambda own: f"holds {_found(own)}")
