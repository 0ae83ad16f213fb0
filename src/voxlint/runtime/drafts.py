"""Edited contents that stand in for the user's files, so that an edit can be checked before it is written."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

_drafts: dict[Path, bytes] = {}


@contextmanager
def drafted(contents: Mapping[Path, bytes]) -> Iterator[None]:
    """Have ``read_bytes`` give these contents, in this process and its forks. The paths are resolved ones."""
    earlier = dict(_drafts)
    _drafts.update(contents)
    try:
        yield
    finally:
        _drafts.clear()
        _drafts.update(earlier)


def draft_of(path: Path) -> bytes | None:
    return _drafts.get(path.resolve()) if _drafts else None


def read_bytes(path: Path) -> bytes:
    """The content of a source file or a config. Whatever reads one for a check reads it here."""
    draft = draft_of(path)
    return path.read_bytes() if draft is None else draft


def read_text(path: Path) -> str:
    return read_bytes(path).decode("utf-8-sig").replace("\r\n", "\n")
