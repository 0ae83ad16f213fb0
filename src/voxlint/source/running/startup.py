"""What each Python process of a program does first, before any of the program's code. It imports no torch."""

from __future__ import annotations

import os
import sys
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Literal, NoReturn

from voxlint.runtime.disk.diversion import Diversion
from voxlint.runtime.disk.layers import Layers
from voxlint.runtime.disk.overlay import copy_between_overlays
from voxlint.runtime.patches import Patches
from voxlint.source.running.limits import DiskLimits
from voxlint.source.running.trackers import keep_trackers_local

DiskKind = Literal["overlay", "diverted", "unlocked"]  # the last is diverted, without asking for the system's lock

_MAILBOX, _KIND = "VOXLINT_MAILBOX", "VOXLINT_DISK_IN_USE"
_SESSION = "voxlint.source.running.program"
# Python runs this as it starts. Another installation's could not import voxlint, and is left alone.
_SITECUSTOMIZE = """\
import os, sys
sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
if sys.prefix == {prefix!r}:
    try:
        sys.path.insert(0, {home!r})
        from voxlint.source.running.startup import join
        del sys.path[0]
        join()
    except BaseException:
        sys.excepthook(*sys.exc_info())
        os._exit(1)
this = sys.modules.pop("sitecustomize")
try:
    import sitecustomize
except ImportError:
    sys.modules["sitecustomize"] = this
"""


def environment_for(mailbox: Path, kind: DiskKind) -> dict[str, str]:
    """The environment in which every Python process calls ``join`` as it starts."""
    (site := mailbox / "site").mkdir()
    text = _SITECUSTOMIZE.format(prefix=sys.prefix, home=str(Path(__file__).parents[3]))
    (site / "sitecustomize.py").write_text(text, encoding="utf-8")
    return {
        "MPLBACKEND": "Agg",  # a plot's window would wait for ever
        **os.environ,
        "CUDA_VISIBLE_DEVICES": "",
        "PYTHONPATH": os.pathsep.join(filter(None, (str(site), os.environ.get("PYTHONPATH")))),
        "PYTHONDONTWRITEBYTECODE": "1",
        _MAILBOX: str(mailbox),
        _KIND: kind,
    }


def mailbox() -> Path:
    return Path(os.environ[_MAILBOX])


@cache
def join() -> DiskLimits:
    """Put this process on the private disk. It is watched from its import of MONAI on, unless it is a worker."""
    patches, layers = Patches(), Layers(mailbox().parents[1]) if os.environ[_KIND] != "overlay" else None
    limits = DiskLimits(patches, layers)
    if layers:
        Diversion(layers)
    else:
        copy_between_overlays(patches)
    keep_trackers_local(patches, mailbox())
    if (mailbox() / "started").exists() and not (mailbox() / "stopped").exists():
        patches.on_import("monai", lambda _: import_module(_SESSION).Session(mailbox(), limits))
    return limits


def main() -> NoReturn:
    """The program's first process."""
    limits = join()
    (mailbox() / "started").mkdir()
    import_module(_SESSION).Session(mailbox(), limits).run()
    raise AssertionError("a session ends its process")
