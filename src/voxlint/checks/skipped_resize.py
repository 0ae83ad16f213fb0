"""A key skips the step that fixes its siblings' size, so batches will not stack.

The collate function stacks every entry of the dictionary, also those that training never uses. One sample runs
without complaint; the first batch that holds files of two sizes raises "stack expects each tensor to be equal size".

Add the key to every spatial step that its image goes through, with a nearest mode if it is a label, or delete it at
the end.

Bad:
    check_pipeline([load, T.Resized("image", (32, 32, 16))], keys, pair)
Good:
    check_pipeline([load, T.Resized(keys, (32, 32, 16), mode=("bilinear", "nearest-exact"))], keys, pair)
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator

from voxlint.analysis.fixes.keys import by_hand, joining
from voxlint.analysis.geometry.loose_sizes import loose_sizes
from voxlint.analysis.geometry.pair import Pair
from voxlint.analysis.run import Run
from voxlint.model.edits import worded
from voxlint.model.finding import Finding
from voxlint.model.size import show
from voxlint.model.wording import case_names, quoted, share, verb

STACK_ERROR = "stack expects each tensor to be equal size"


def find(run: Run) -> Iterator[Finding]:
    loose = run.once(loose_sizes)
    for step, skip in loose.skips.items():
        yield _finding(run, loose.case, step, skip.sibling, skip.keys, sorted(skip.cases) or [loose.case])


def _finding(run: Run, case: int, step: int, sibling: Hashable, keys: list[Hashable], cases: list[int]) -> Finding:
    traced = run.trace(case)
    end, names = traced.ends[0], quoted(keys)
    others = [key for key in run.steps[step].keys if key in end.values] or [sibling]
    value = end.values[keys[0]]
    whose = (
        ", the size of its file" if value.source and value.spatial == value.source.size else ", which follows its file"
    )
    rows = [
        (", ".join(map(str, others)), f"{verb(others, 'ends', 'end')} at {show(end.values[others[0]].shape)}"),
        (", ".join(map(str, keys)), f"{verb(keys, 'ends', 'end')} at {show(value.shape)}{whose}"),
    ]
    details = [f"{name:<{max(len(row[0]) for row in rows)}}  {text}" for name, text in rows]
    if not run.scope.example and len(run.cases) > 1:
        details.append(f"odd sizes in {share(len(cases), len(run.cases))}: {case_names(run.cases, cases, keys[0])}")
    pairs = [Pair(run.examiner.plan, end, key, sibling) for key in keys]
    missed = {pair.key: pair.skipped_steps() or [step] for pair in pairs}
    plain = not any(pair.has_own_steps() for pair in pairs) and run.steps[step].spatial
    edits = joining(run, case, sibling, missed) if plain else []
    listing = f"'{keys[0]}'" if len(keys) == 1 else str(keys)
    fix = (
        f"{worded(edits) or by_hand(missed)}; or, "
        f"if training does not use {verb(keys, 'it', 'them')}, end with DeleteItemsd({listing})"
    )
    message = f"{names} {verb(keys, 'skips', 'skip')} {run.at(step)}, so batches will not stack"
    return Finding(
        "skipped-resize",
        "error",
        tuple(keys),
        step,
        tuple(cases),
        message,
        fix,
        tuple(details),
        STACK_ERROR,
        tuple(edits),
        raises_at="collate",
        of_pipeline=True,
    )
