"""Nothing fixes a key's size, so it follows its file into the batch.

One dictionary is an example of data whose sizes may vary. If all your files really have one size, pass the whole
list: the verdict is then exact. Batches of one and padding collates need no fixed size. Where no step changes a size,
the pipeline seems to be written for files of one size, and it is a note.

Bad:
    check_pipeline([load, T.Spacingd(keys, 2.0, mode=("bilinear", "nearest"))], keys, pair)
Good:
    check_pipeline([load, T.ResizeWithPadOrCropd(keys, (48, 48, 32))], keys, pair)
"""

from __future__ import annotations

from voxlint.analysis.geometry.loose_sizes import loose_sizes
from voxlint.analysis.run import Run
from voxlint.model.finding import Finding
from voxlint.model.size import show
from voxlint.model.wording import quoted


def find(run: Run) -> list[Finding]:
    if not run.scope.example or not (keys := run.once(loose_sizes).unfixed):
        return []
    message = f"nothing fixes the size of {quoted(keys)}, so batches stack only if all files come out alike"
    value = run.first.ends[0].values[keys[0]]
    size = "size" if run.scope.no_sample else value.grid.usual
    fix = (
        f"end with {run.spelling.call('ResizeWithPadOrCrop', list(keys), size)} or another step that sets the size; "
        "or pass the whole data list to settle it"
    )
    details = () if run.scope.no_sample else (f"this example ends at {show(value.shape)}",)
    step = value.source.step if value.source else None
    return [
        Finding(
            "unfixed-size",
            "warning" if run.once(loose_sizes).resized and not run.scope.no_sample else "note",
            tuple(keys),
            step,
            (0,),
            message,
            fix,
            details,
            of_pipeline=True,
        )
    ]
