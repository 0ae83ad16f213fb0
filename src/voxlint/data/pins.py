"""The release of MONAI that a project asks for, read from the text of its files."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

# Those that a range may end at. The last stands for all later ones.
_RELEASES = "0.3.0 0.4.0 0.5.3 0.6.0 0.7.0 0.8.1 0.9.0 0.9.1 1.0.1 1.1.0 1.2.0 1.3.0 1.3.2 1.4.0 1.5.2 1.6.0 999"
# Lock files first, since they say which release a range gave.
_FILES = (
    *("*.lock", "pylock*.toml", "conda-lock.y*ml", "constraints*.txt", "requirements.txt", "*requirements*.txt"),
    *("requirements/*.txt", "requirements*.in", "pyproject.toml", "setup.cfg", "setup.py", "Pipfile"),
    *("env*.y*ml", "conda*.y*ml", "Dockerfile"),
)
_METADATA = ("metadata.json", "configs/metadata.json")

_COMMENT = re.compile(r"(^|\s)#.*", re.MULTILINE)
_MONAI = r"(?<![\w.-])monai(?:[-_]weekly)?(?:\[[^\]\n]*\])?"
_CLAUSE = r"(?:[<>]=?|[!~]=|={1,3}|[~^])? *v?\d[\w.*+]*"
_RANGE = rf"({_CLAUSE}(?: *, *(?=[<>!~=]){_CLAUSE})*)"
_FORMS = (
    rf"{_MONAI} *\(?(?=[<>!~=]){_RANGE}",  # pip and conda
    rf"^ *- *{_MONAI} +{_RANGE}",  # conda, without an operator
    rf"""{_MONAI}["']? *[=:] *(?:\{{[^{{}}]*?version"? *[=:] *)?["']{_RANGE}["']""",  # Poetry, Pipenv and pixi
    rf"""name *[=:] *"?{_MONAI}"?\s+version *[=:] *["']?{_RANGE}""",  # lock files
    r"project-?monai/monai(?:\.git)?[@:]v?(\d+\.\d[\w.]*)",  # a tag in git or of a Docker image
    rf'"monai_version" *: *"{_RANGE}',  # a bundle
)


class Pin(NamedTuple):
    """The releases of MONAI that a project allows."""

    newest: Version  # of the releases that it allows
    wording: str  # such as "requirements.txt pins MONAI 0.9.1"

    def precedes(self, release: str) -> bool:
        return self.newest < Version(release)


def pin_in(folders: Sequence[Path]) -> Pin | None:
    """The pin of the first folder with one. A bundle's metadata comes last, as it only tells where it was made."""
    for patterns in (_FILES, _METADATA):
        for path in (path for folder in folders for pattern in patterns for path in sorted(folder.glob(pattern))):
            if pins := list(_pins(path)):
                return max(pins)
    return None


def _pins(path: Path) -> Iterator[Pin]:
    try:
        content = path.read_bytes() if path.is_file() else b""
    except OSError:
        return
    encoding = "utf-16" if content.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"  # PowerShell writes UTF-16
    text = _COMMENT.sub("", content.decode(encoding, "replace"))
    for form in _FORMS:
        for written in re.findall(form, text, re.IGNORECASE | re.MULTILINE):
            with suppress(InvalidSpecifier, InvalidVersion):
                allowed = SpecifierSet(",".join(_as_specifier(clause) for clause in written.split(",")))
                named = [clause.version.removesuffix(".*") for clause in allowed]
                releases = allowed.filter(map(Version, [*_RELEASES.split(), *named]), prereleases=True)
                if newest := max(releases, default=None):
                    yield Pin(newest, f"{path.name} pins MONAI {written.lstrip('= ')}")


def _as_specifier(clause: str) -> str:
    """Conda's and Poetry's notations in that of pip."""
    clause = re.sub(r"\+.*", "", clause.replace(" ", ""))  # a local build counts as its release
    operator, version = re.split(r"v?(?=\d)", clause, maxsplit=1)
    parts = version.rstrip(".*").split(".")
    if operator == "^":
        return f"=={'.'.join(parts[: 2 if parts[0] == '0' else 1])}.*"
    if operator == "~" or (operator == "=" and len(parts) < 3):
        return f"=={'.'.join(parts[:2])}.*"
    return f"=={version}" if operator in ("", "=") else operator + version
