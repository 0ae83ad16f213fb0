"""The release number, and the oldest releases of MONAI and torch that voxlint works with."""

import re
from itertools import chain

__version__ = "0.1.0"

OLDEST_SUPPORTED = {"MONAI": (1, 3), "torch": (2, 1)}


def too_old() -> str | None:
    """What to do where MONAI or torch is too old for voxlint. It imports neither."""
    from importlib.metadata import distributions  # slow to import, and pytest loads this module in every run

    for name, oldest in OLDEST_SUPPORTED.items():
        installed = next(chain(distributions(name=name), distributions(name=f"{name}-weekly")), None)
        release = installed and re.match(r"(\d+)\.(\d+)", installed.version)
        if installed and release and tuple(map(int, release.groups())) < oldest:
            return (
                f"{name} {installed.version} is too old for voxlint, which needs {oldest[0]}.{oldest[1]} or later: "
                "upgrade it, or install voxlint in a separate environment and run `voxlint check .` from there"
            )
    return None
