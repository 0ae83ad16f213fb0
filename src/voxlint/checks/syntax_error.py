"""A file that imports MONAI does not parse.

Python would refuse it, and none of its pipelines can be checked. If it is written for a newer Python, run voxlint under
that one. In a notebook, the other cells are still checked.

Bad:
    run_program("import monai.transforms as T", "steps = T.Compose([T.LoadImaged('image'))")
Good:
    run_program("import monai.transforms as T", "steps = T.Compose([T.LoadImaged('image')])")
"""

from __future__ import annotations

from voxlint.model.finding import Finding


def finding(location: str, cause: str) -> Finding:
    message, fix = f"the file does not parse: {cause}", "mend the syntax at that line"
    return Finding("syntax-error", "error", (), None, (), message, fix, is_gap=True, location=location)
