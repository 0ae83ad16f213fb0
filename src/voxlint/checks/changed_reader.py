"""Some files of a key are read by another reader than the rest.

Where the reader that you ask for refuses a file, MONAI tries the others without a word. Their metadata differs, so a
batch that holds both kinds may not collate; and they need not agree on the order of the axes.

Bad:
    sheared = nib.Nifti1Image(np.ones((16, 16, 16)), np.eye(4) + np.diag([0, 0.05, 0], 1))
    nib.save(sheared, "b.nii.gz")
    check_pipeline([T.LoadImaged("image", reader="ITKReader")], None, [{"image": scan("a")}, {"image": "b.nii.gz"}])
Good:
    sheared = nib.Nifti1Image(np.ones((16, 16, 16)), np.eye(4) + np.diag([0, 0.05, 0], 1))
    nib.save(sheared, "b.nii.gz")
    check_pipeline([T.LoadImaged("image")], None, [{"image": scan("a")}, {"image": "b.nii.gz"}])
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

import torch
from monai.data import MetaTensor, list_data_collate

from voxlint.analysis.run import Run
from voxlint.model.finding import Finding, Severity
from voxlint.model.value import UNKNOWN
from voxlint.runtime.errors import error_text, require_theirs
from voxlint.runtime.quiet import quiet
from voxlint.trace.collate import style_of


def find(run: Run) -> Iterator[Finding]:
    by_reader: dict[Hashable, dict[str, list[int]]] = {}
    for case in run.order:
        for key, given in run.cases[case].inputs.items():
            if given.header and given.header.stand_by:
                by_reader.setdefault(key, {}).setdefault(given.header.stand_by, []).append(case)
    for key, readers in by_reader.items():
        reader, cases = next(iter(readers.items()))
        odd = set(cases)
        headers = {case: run.cases[case].inputs[key].header for case in run.order if key in run.cases[case].inputs}
        usual = next((case for case, header in headers.items() if header and case not in odd), None)
        if usual is None:
            continue
        raises = _collate_error(run, key, (usual, cases[0]))
        # Files of another format may well be meant for another reader.
        is_surprise = headers[usual].format == headers[cases[0]].format  # type: ignore[union-attr]
        message = f"the reader that is asked for refuses some files of '{key}', and MONAI takes {reader} for those"
        severity: Severity = "warning" if is_surprise else "note"
        if raises:
            severity, message = "error", f"{message}, whose metadata does not collate with the others'"
        finding = run.about_cases(
            "changed-reader",
            severity,
            [key],
            dict.fromkeys(cases, f"it is read by {reader}"),
            message,
            f"pass reader='{reader}' if that reads all the files; else save those files again as the others are",
        )
        yield replace(finding, raises=raises, raises_at="collate" if raises else None)


def _collate_error(run: Run, key: Hashable, cases: Sequence[int]) -> str | None:
    """What MONAI's collate raises on these cases' metadata, in either order."""
    values = [run.trace(case).ends[0].values.get(key, UNKNOWN) for case in cases]
    if run.batching.batch_size < 2 or style_of(run.batching.collate_fn) not in ("monai", "pad"):
        return None
    sources = [value.source for value in values if value.kind == "meta" and value.source and value.source.reader]
    items = [MetaTensor(torch.zeros(1), meta=source.reader.meta(source.given)) for source in sources]
    if len(items) < 2:
        return None
    try:
        with quiet():
            for batch in (items, items[::-1]):
                list_data_collate(batch)
    except Exception as error:
        require_theirs(error)
        return error_text(error)
    return None
