"""Why a file gave no answer. Each cause follows the file's name in a sentence."""

from __future__ import annotations

from voxlint.model.header import Unreadable


class WrongSize(Unreadable):
    """The header claims voxels that the file does not hold."""


class NotChecked(Unreadable):
    """MONAI may well load this file, but a check does not."""


class Pickled(NotChecked):
    """Loading the file would unpickle it, which can run any code."""

    def __init__(
        self, path: str, cause: str = "was not checked, because it is pickled", package: str | None = None
    ) -> None:
        super().__init__(path, cause, package)


class TooLarge(NotChecked):
    """The voxels are past the size that a check reads."""


class NeedsLoading(Exception):
    """No header will do: only the real loader can say what it returns."""
