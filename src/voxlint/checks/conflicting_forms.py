"""A NIfTI file's qform and sform put it in different places.

MONAI reads one of the two, usually the sform, and other programs read the other. It is a warning where a label and its
image agree only by the form that MONAI ignores, or where a step reads the affine and one form is the other's mirror
image. Otherwise it is a note, and only where a step reads the affine: a registration may rightly rewrite the sform
alone.

Bad:
    image = nib.Nifti1Image(np.ones((16, 16, 16)), np.diag([-1, 1, 1, 1]))
    image.set_qform(np.eye(4), code=1)
    nib.save(image, "ct.nii.gz")
    check_pipeline([load, T.Orientationd(keys, "RAS")], keys, [{"image": "ct.nii.gz", "label": mask("seg")}])
Good:
    check_pipeline([load, T.Orientationd(keys, "RAS")], keys, [{"image": scan("ct"), "label": mask("seg")}])
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping

from voxlint.analysis.run import Run
from voxlint.engine.traits import Trait
from voxlint.model.affine import determinant, maps_agree
from voxlint.model.finding import Finding, Severity
from voxlint.model.header import Header
from voxlint.model.size import typical
from voxlint.model.wording import quoted

_FIX = "see in a viewer which is right, and save the file again with that as both forms, by set_qform and set_sform"


def find(run: Run) -> Iterator[Finding]:
    read = {key for step in run.steps if step.has(Trait.READS_AFFINE) for key in step.keys}
    found: dict[tuple[Severity, tuple[Hashable, ...], str], list[int]] = {}
    for case in run.order:
        headers = {key: given.header for key, given in run.cases[case].inputs.items() if given.header}
        for key, header in headers.items():
            if header.unused_form is None:
                continue
            name, unused = header.unused_form
            if (partner := _partner_by_unused_form(run, key, headers)) is not None:
                why = f"the {name}, which MONAI ignores, is the one that agrees with '{partner}'"
                found.setdefault(("warning", (key, partner), why), []).append(case)
            elif key in read and determinant(unused) * determinant(header.affine) < 0:
                found.setdefault(("warning", (key,), "one is the other's mirror image"), []).append(case)
            elif key in read:
                found.setdefault(("note", (key,), f"MONAI ignores the {name}"), []).append(case)
    merged: dict[tuple[Severity, str, tuple[int, ...]], list[Hashable]] = {}
    for (severity, names, why), own in found.items():
        merged.setdefault((severity, why, tuple(own)), []).extend(names)
    for (severity, why, cases), keys in merged.items():
        inputs = run.cases[cases[0]].inputs
        flawed = [key for key in keys if (held := inputs[key].header) and held.unused_form]
        message = f"the qform and sform of {quoted(flawed)} disagree, and {why}"
        yield run.about_cases("conflicting-forms", severity, keys, dict.fromkeys(cases, message), message, _FIX)


def _partner_by_unused_form(run: Run, key: Hashable, headers: Mapping[Hashable, Header]) -> Hashable | None:
    """The image or label that lies on the key's unused form, where the label lies on no image as MONAI reads them."""
    own, is_label = headers[key], run.roles.is_meant_as_label
    assert own.unused_form is not None
    size = tuple(map(typical, own.shape))
    images = [header for name, header in headers.items() if not is_label(name)]
    for other, theirs in headers.items():
        if is_label(other) != is_label(key) and maps_agree(own.unused_form[1], theirs.affine, size):
            label = own if is_label(key) else theirs
            if not any(maps_agree(label.affine, image.affine, size) for image in images):
                return other
    return None
