"""`load_state_dict(strict=False)` loads next to nothing, since the checkpoint's keys are not the network's.

Training then starts from random weights, with no message. A checkpoint of a part, such as an encoder, is correct as
long as its keys are found.

Bad:
    weights = {f"module.{key}": weight for key, weight in unet().state_dict().items()}
    check_program(lambda: unet().load_state_dict(weights, strict=False))
Good:
    weights = unet().state_dict()
    check_program(lambda: unet().load_state_dict(weights, strict=False))
"""

from __future__ import annotations

from voxlint.model.finding import Finding


def finding(loaded: int, own: int, given: int, renaming: tuple[str, str] | None, location: str) -> Finding:
    """``own`` and ``given`` count the keys of the module and of the checkpoint."""
    message = f"strict=False hides that this loads {loaded:,} of {own:,} weights, from a checkpoint of {given:,}"
    fix = fix_for(renaming) or "compare the keys of both; the weights may lie under one entry, such as 'state_dict'"
    return Finding("unloaded-checkpoint", "warning", (), None, (), message, fix, location=location)


def fix_for(renaming: tuple[str, str] | None) -> str | None:
    """``renaming`` is the prefix of the checkpoint's keys, and the one that the module has in its place."""
    if renaming is None:
        return None
    old, new = renaming
    if old and new:
        return f"replace {old!r} by {new!r} at the start of the checkpoint's keys"
    return (
        f"remove {old!r} from the start of the checkpoint's keys"
        if old
        else f"put {new!r} before the checkpoint's keys"
    )
