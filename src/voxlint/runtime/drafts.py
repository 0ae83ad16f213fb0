"""Edited contents that stand in for the user's files, so that an edit can be checked before it is written."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TypeVar

_Result = TypeVar("_Result")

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


def with_drafts(job: Callable[[], _Result]) -> Callable[[], _Result]:
    """A job that takes the present drafts along to a worker, which may be no fork."""
    return partial(_run_drafted, dict(_drafts), job)


def _run_drafted(contents: Mapping[Path, bytes], job: Callable[[], _Result]) -> _Result:
    with drafted(contents):
        return job()


def draft_of(path: Path) -> bytes | None:
    return _drafts.get(path.resolve()) if _drafts else None


def read_bytes(path: Path) -> bytes:
    """The content of a source file or a config. Whatever reads one for a check reads it here."""
    draft = draft_of(path)
    return path.read_bytes() if draft is None else draft


def read_text(path: Path) -> str:
    return read_bytes(path).decode("utf-8-sig").replace("\r\n", "\n")
