"""Calls of the user's code that ended their worker, and how long a call may take."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal, NamedTuple

DEFAULT_TIMEOUT = 45.0  # seconds that code which hangs may cost, over all its cases
MOST_HANGS, MOST_CRASHES = 3, 24  # on real cases, after which a part is no longer called
NO_CASE = -1

Part = int | str  # the number of a step, or a name such as "collate"


class CallSite(NamedTuple):
    """Where a worker is."""

    check: int  # one worker may run several, as for a bundle
    part: Part | None  # None between calls
    case: int
    real: bool  # the call has real data, not stand-ins


class Incident(NamedTuple):
    """A call that ended its worker."""

    site: CallSite
    kind: Literal["hang", "crash", "memory", "refused"]  # the last: a write was refused, and a crash came of it
    cause: str  # follows the code's name in a sentence: "does not return within 20 s"


class Stalled(Exception):
    """Raised in place of a call that would end the worker again. Its text follows "it"."""


class Incidents:
    """The incidents of one check. A worker is handed them, so that it gets past the calls that ended the last one."""

    def __init__(self, known: Iterable[Incident] = ()) -> None:
        self.known = list(known)

    def _of_part(self, site: CallSite) -> list[Incident]:
        return [old for old in self.known if old.site[:2] == site[:2] and old.site.real == site.real]

    def require_callable(self, site: CallSite) -> None:
        """Raise ``Stalled`` if an incident rules this call out. One rules out all stand-ins, but only one real case."""
        for incident in self.known:
            if incident.kind == "refused" and incident.site[:2] == site[:2]:
                raise Stalled(incident.cause)
        earlier = self._of_part(site)
        for incident in earlier:
            if not site.real or incident.site.case == site.case:
                raise Stalled(incident.cause)
        hangs = sum(incident.kind == "hang" for incident in earlier)
        if hangs >= MOST_HANGS or len(earlier) >= MOST_CRASHES:
            raise Stalled(f"was no longer called after {len(earlier)} cases in which it hung or crashed")

    def time_limit(self, site: CallSite, timeout: float, slowest: float) -> float:
        """The seconds that a call may take. The limits add up to less than ``timeout``, so workers can be started."""
        if site.part is None:  # voxlint's own work, which only a lock that was inherited can block
            return 20 * timeout
        if not site.real:
            return timeout / 3
        full = timeout * 4 / 9
        has_hung = any(incident.kind == "hang" for incident in self._of_part(site))
        return min(max(timeout / 18, 3 * slowest), full) if has_hung else full
