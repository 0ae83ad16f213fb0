"""Calls a part, and tells a fault of its own from what only the check brings about."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import torch

from voxlint.runtime.calls import at_case, user_call
from voxlint.runtime.errors import error_text, obstacle, require_theirs, root_cause
from voxlint.runtime.incidents import NO_CASE
from voxlint.training.devices import CannotRun, Redirect
from voxlint.training.faults import TITLES, Part

Result = TypeVar("Result")


class Thrown(NamedTuple):
    """An exception that a part raised."""

    text: str
    lacks_entry: bool = False  # it looked something up that is not there
    wants_metadata: bool = False  # it asked a plain tensor for what a MetaTensor has


def attempt(part: Part, call: Callable[[], Result], mode: Redirect | None = None) -> Result | Thrown:
    """The result, or what was raised. Raises ``CannotRun`` where that says nothing of a real run."""
    try:
        at_case(NO_CASE, 0)
        with user_call(TITLES[part]), mode or Redirect("cpu"):
            return call()
    except Exception as error:
        require_theirs(error)
        if reason := obstacle(error):
            raise CannotRun(reason) from None
        cause = root_cause(error)
        lacks_argument = isinstance(cause, TypeError) and "required positional argument" in str(cause)
        if isinstance(cause, OSError | MemoryError | ImportError) or (lacks_argument and part == "network"):
            raise CannotRun(f"it raises {error_text(error)}") from None
        return Thrown(
            error_text(error),
            isinstance(cause, LookupError | AttributeError),
            isinstance(cause, AttributeError) and type(cause.obj) is torch.Tensor,
        )
