"""The code imports or uses a name that the installed MONAI does not have.

The name has moved to another module, has been removed, or is misspelt. An import fails before anything else runs. It is
a note where the project pins an older MONAI, and is ignored in a `try` or behind a test of MONAI's version.

Bad:
    check_source("from monai.transforms import Compose, decollate_batch")

Good:
    check_source("from monai.transforms import Compose", "from monai.data import decollate_batch")
"""

from __future__ import annotations

from voxlint.model.finding import Finding


def finding(dotted: str, location: str, fix: str, raises: str, pinned: str = "") -> Finding:
    """``pinned`` is the wording of a pin to an older release, which may have the name."""
    module, _, name = dotted.rpartition(".")
    message = f"the installed {module} has no '{name}'"
    if pinned:
        message, fix = f"{message}; {pinned}", f"when you upgrade, {fix}"
        return Finding("missing-name", "note", (), None, (), message, fix, location=location)
    return Finding("missing-name", "error", (), None, (), message, fix, raises=raises, location=location)
