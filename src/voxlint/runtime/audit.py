"""The one audit hook of a process, which passes each of Python's audit events to those who listen for it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from typing import Any

Listener = Callable[[str, tuple[Any, ...]], None]  # given an event and its arguments; it raises to stop the call

_listeners: dict[str, list[Listener]] = {}


def listen(events: Iterable[str], listener: Listener) -> None:
    """Call ``listener`` before each of these events, in this process and its forks. A hook cannot be removed."""
    if not _listeners:
        sys.addaudithook(_dispatch)
    for event in events:
        listeners = _listeners.setdefault(event, [])
        if listener not in listeners:
            listeners.append(listener)


def _dispatch(event: str, arguments: tuple[Any, ...]) -> None:
    for listener in _listeners.get(event, ()):
        listener(event, arguments)
