"""A program that only predicts or evaluates asks for a weights file that is not there.

A rehearsal needs no weights, so it goes on, and an inference script can be checked before the training has run. Whether
the file will fit the network is not checked. In a program that trains, a missing file is a `program-raises`.

Bad:
    check_program(lambda: unet().load_state_dict(torch.load("best.pt")))
Good:
    torch.save(unet().state_dict(), "best.pt")
    check_program(lambda: unet().load_state_dict(torch.load("best.pt")))
"""

from __future__ import annotations

from voxlint.model.finding import Finding
from voxlint.model.privacy import private


def finding(path: str, location: str) -> Finding:
    message = f"the weights file{private(f' {path}')} does not exist, so the rehearsal has gone on without it"
    fix = "nothing, if training is yet to write it; a real run raises here"
    return Finding("missing-weights", "note", (), None, (), message, fix, is_gap=True, location=location)
