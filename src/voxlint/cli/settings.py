"""The options of ``voxlint check`` and ``voxlint run``: the command line over ``[tool.voxlint]`` over the defaults."""

from __future__ import annotations

import os
import re
import sys
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass, fields
from math import inf
from pathlib import Path
from typing import Any

from platformdirs import user_cache_dir

from voxlint.checks.catalog import Ignored
from voxlint.data.datalist import read_datalist
from voxlint.model.finding import SEVERITIES, Severity
from voxlint.report.formats import FORMATS
from voxlint.runtime.incidents import DEFAULT_TIMEOUT
from voxlint.source.cache import VerdictCache
from voxlint.source.options import CheckOptions

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_PATHS = ("data", "data_root", "output")
_LISTS = ("targets", "keys", "labels", "ignore")
_CHOICES = {"fail_on": SEVERITIES, "format": FORMATS}


@dataclass(frozen=True)
class Settings:
    targets: Sequence[str] = (".",)
    data: str | None = None
    data_root: str | None = None
    batch_size: int | None = None
    keys: Sequence[str] | None = None
    labels: Sequence[str] | None = None
    voxels: bool = False
    ignore: Sequence[str] = ()
    fail_on: Severity = "warning"
    format: str | None = None
    output: str | None = None
    redact: bool = True
    timeout: float | None = None
    verbose: bool = False
    cache: bool = True

    def options(self) -> CheckOptions:
        data = read_datalist(self.data, self.data_root) if self.data else None
        timeout = self.timeout or DEFAULT_TIMEOUT
        return CheckOptions(data, self.batch_size, self.keys, self.labels, self.ignore, self.voxels, timeout)

    def verdict_cache(self, options: CheckOptions) -> VerdictCache | None:
        """The cache for source files. Verdicts on a data list are not kept, as they name its files."""
        root = os.environ.get("VOXLINT_CACHE_DIR") or user_cache_dir("voxlint", appauthor=False)
        return VerdictCache(Path(root), options) if self.cache and options.data is None else None


def settings_for(arguments: Namespace) -> Settings:
    project = _project_settings()
    given = {field.name: getattr(arguments, field.name, None) for field in fields(Settings)}
    given["targets"] = given["targets"] or None
    given["ignore"] = [*project.get("ignore", ()), *(given["ignore"] or ())]
    settings = Settings(**{**project, **{name: value for name, value in given.items() if value is not None}})
    Ignored(settings.ignore)
    if settings.format not in (None, *FORMATS):
        raise ValueError(f"--format is one of {', '.join(FORMATS)}; got {settings.format!r}")
    if settings.batch_size is not None and settings.batch_size < 1:
        raise ValueError(f"the batch size is at least 1; got {settings.batch_size}")
    if settings.timeout is not None and not 0 < settings.timeout < inf:
        raise ValueError(f"the timeout is a number of seconds above 0; got {settings.timeout}")
    return settings


def _project_settings() -> dict[str, Any]:
    files = (folder / "pyproject.toml" for folder in (Path.cwd(), *Path.cwd().parents))
    path = next((file for file in files if file.is_file()), None)
    if path is None:
        return {}
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig")).get("tool", {}).get("voxlint", {})
        return {name.replace("-", "_"): _setting(name, value, path.parent) for name, value in table.items()}
    except (ValueError, AttributeError) as error:
        raise ValueError(f"cannot read [tool.voxlint] in {path}: {error}") from None


def _setting(written: str, value: Any, folder: Path) -> Any:
    name = written.replace("-", "_")
    if name in _LISTS:
        value = [value] if isinstance(value, str) else value
        valid, kind = isinstance(value, list) and all(isinstance(item, str) for item in value), "a list of strings"
    elif name in _CHOICES:
        valid, kind = value in _CHOICES[name], f"one of {', '.join(_CHOICES[name])}"
    elif name in _PATHS:
        valid, kind = isinstance(value, str), "a path"
    elif name in ("voxels", "redact", "verbose", "cache"):
        valid, kind = isinstance(value, bool), "true or false"
    elif name == "batch_size":
        valid, kind = type(value) is int, "a whole number"
    elif name == "timeout":
        valid, kind = type(value) in (int, float), "a number of seconds"
    else:
        known = ", ".join(field.name.replace("_", "-") for field in fields(Settings))
        raise ValueError(f"'{written}' is not a setting; they are {known}")
    if not valid:
        raise ValueError(f"'{written}' is {kind}; got {value!r}")
    if name == "targets":
        return [_from_folder(target, folder) for target in value] or ["."]
    return str(folder / Path(value).expanduser()) if name in _PATHS else value


def _from_folder(target: str, folder: Path) -> str:
    """A module's name stays as it is."""
    path = re.split(r"[:#,]", target)[0]
    is_path = (folder / path).is_file() or path == target or "::" in target
    return os.path.join(os.path.relpath(folder), target).removeprefix(f".{os.sep}") if is_path else target
