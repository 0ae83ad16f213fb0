"""Judges the scores that a program has shown, by what its network was made to answer in each pass."""

from __future__ import annotations

import re
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from itertools import pairwise
from math import isclose, isnan
from typing import NamedTuple

from torch import nn

from voxlint.checks import wrong_score
from voxlint.model.finding import Finding, gravest_first
from voxlint.source.rehearsal.batches import Pass, Script
from voxlint.source.rehearsal.loaders import Loop
from voxlint.source.rehearsal.scores import Score

CLEARLY_LOW = 0.7  # of the best score. An answer that is brought back to the scan's own grid may lose up to there
LEAST_CARRIED_OVER = 0.6  # of the best score: a mean over three validations, of which two were perfect
NEARLY = 0.9  # of a score, for another to count as the same
LIKE_A_LOSS = 0.02  # below which it may be a loss that bears a score's name
Key = tuple[str, str]


class ScoreVerdict(NamedTuple):
    findings: list[Finding]
    quote: Score | None = None  # what the program shows for a perfect network
    doubt: str = ""  # why nothing is claimed


def verdict_on(loop: Loop, refuted: Collection[tuple[nn.Module, Hashable]]) -> ScoreVerdict | None:
    """``None`` where the loop shows no score. ``refuted`` are the labels that the loss does not train for."""
    first = loop.passes[0]
    scores = {key: score for key, score in first.scores.items() if loop.trains or not score.is_of_training}
    if not scores:
        return None
    if not first.is_sure or any(target in refuted for target in first.targets):
        return ScoreVerdict([], doubt="the right answer for this input could not be told")
    if loop.trains:
        return ScoreVerdict(list(_on_training(loop.passes, scores))[:1])
    validation = _Validation(loop, scores)
    return ScoreVerdict(gravest_first(validation.findings())[:1], validation.quote())


def _same(first: Score, second: Score) -> bool:
    return first.shown == second.shown or isclose(first.value, second.value, rel_tol=2e-3, abs_tol=1e-6)


def _is_percentage(score: Score) -> bool:
    return score.value > 1 and not isclose(score.value, 1, rel_tol=1e-3)


def _share_of_best(score: Score) -> float:
    return score.value / 100 if _is_percentage(score) else score.value


def _by_keys(scores: Mapping[Key, Score], first: Mapping[Key, Score]) -> dict[Key, Score]:
    """A later pass's scores under the keys of the first. A score that is no record may be printed by another line."""
    by_name = {name: score for (location, name), score in scores.items() if (location, name) not in first}
    found = {key: scores.get(key) or by_name.get(key[1]) for key in first}
    return {key: score for key, score in found.items() if score}


def _on_training(passes: Sequence[Pass], scores: Mapping[Key, Score]) -> Iterator[Finding]:
    """Scores of training need only follow the answer, since they are often soft and taken on a few patches."""
    for right, wrong in pairwise(passes):
        shared = [key for key in scores if key in right.scores and key in wrong.scores and scores[key].kind != "score"]
        is_tried = wrong.script is Script.WRONG and shared and right.is_sure and wrong.is_sure
        if is_tried and all(right.scores[key].shown == wrong.scores[key].shown != "nan" for key in shared):
            yield wrong_score.finding("blind", right.scores[shared[0]].quoted, scores[shared[0]].location)


class _Validation:
    """The passes of one validation loop.

    The first has right answers on real batches. The later ones may run on miniatures, so the one with a wrong batch is
    compared with those just before and after it.
    """

    def __init__(self, loop: Loop, scores: Mapping[Key, Score]) -> None:
        passes, self._first, self._real = loop.passes, loop.passes[0], scores
        length = loop.supply.length
        self._share_served = self._first.served / length if self._first.is_cut and length else 1.0
        self._by_script = {each.script: _by_keys(each.scores, scores) for each in passes if each.is_sure}
        self._wrong = self._by_script.get(Script.FIRST_WRONG, {})
        place = [each.script for each in passes].index(Script.FIRST_WRONG) if self._wrong else 0
        self._before = _by_keys(passes[place - 1].scores, scores) if place else {}
        self._after = self._by_script.get(Script.SHIFTED, {})
        self._is_shifted = any(each.is_shifted for each in passes)
        self._has_one_batch = passes[place].served == 1
        self._running = {key for each in passes[: place + 1] for key in each.running_scores}

    def quote(self) -> Score | None:
        """The score that says most of the program: one of the whole pass, and a Dice before an accuracy."""
        keys = [key for key in self._keys() if not self._is_diluted(self._real[key])]
        keys.sort(key=lambda key: (self._real[key].kind != "overlap", key in self._running, "acc" in key[1].lower()))
        return self._real[keys[0]] if keys else None

    def findings(self) -> Iterator[Finding]:
        for key in self._keys():
            yield from self._not_best(key)
        for key in filter(self._responds, self._keys()):
            yield from self._inconsistent(key)
        yield from self._blind()

    def _keys(self) -> list[Key]:
        """Those of the numbers that are this loop's scores, the running ones last."""
        return sorted(filter(self._is_score, self._real), key=lambda key: key in self._running)

    def _is_tried(self, key: Key) -> bool:
        """Whether a wrong answer was given on batches for which the right one scores as on the real ones."""
        if key not in self._before or key not in self._wrong:
            return False
        both = self._before[key], self._real[key]
        return not isnan(both[0].value) and (_same(*both) or all(0 < each.value < NEARLY for each in both))

    def _responds(self, key: Key) -> bool:
        return self._is_tried(key) and not _same(self._before[key], self._wrong[key])

    def _is_score(self, key: Key) -> bool:
        """Whether it is neither a loss that bears a score's name, nor a number that is left from another loop."""
        if self._responds(key):
            return self._real[key].kind != "overlap" or self._wrong[key].value < self._before[key].value
        return not (self._is_tried(key) and any(map(self._responds, self._real)))

    def _is_diluted(self, score: Score) -> bool:
        """Whether the program may have divided it by the length of the whole loader."""
        is_cut = self._share_served < 1 and not score.is_mean
        return is_cut and score.kind == "overlap" and NEARLY * _share_of_best(score) <= self._share_served

    def _has_every_class(self) -> bool:
        """Whether the cases that ran can give a perfect score under any way of averaging over classes."""
        first = self._first
        seen = frozenset().union(*first.classes.values())
        return len(seen) == first.class_count > 0 and (first.is_dense or len(first.classes) > len(seen))

    def _share_present(self) -> float:
        """The share of the foreground classes that a case holds, on average. An absent class may be scored as 0."""
        cases, count = self._first.classes.values(), self._first.class_count
        if not self._first.is_dense:
            return 1.0
        if count == 1:
            return sum(map(len, cases)) / len(cases)
        return sum(max(len(held) - 1, 0) for held in cases) / (len(cases) * (count - 1))

    def _not_best(self, key: Key) -> Iterator[Finding]:
        score = self._real[key]
        if score.kind != "overlap" or not self._has_every_class() or not 0 <= score.value <= 100:
            return
        is_count = abs(score.value - round(score.value)) < 0.01 and score.value <= len(self._first.classes)
        if _is_percentage(score) and is_count:  # a sum over the cases
            return
        share = _share_of_best(score) / (self._share_served if self._is_diluted(score) else 1)
        if share < CLEARLY_LOW * self._share_present():
            may_be_loss = _share_of_best(score) < LIKE_A_LOSS and not self._is_tried(key)
            yield wrong_score.finding("not best", score.quoted, score.location, "note" if may_be_loss else "warning")
        elif share < NEARLY * self._share_present():
            yield wrong_score.finding("not best", score.quoted, score.location, "note")

    def _inconsistent(self, key: Key) -> Iterator[Finding]:
        before, wrong, after = self._before[key], self._wrong[key], self._after.get(key)
        if after and not _same(before, after):
            if self._is_shifted and before.kind == "overlap" and after.value < LEAST_CARRIED_OVER * before.value:
                yield wrong_score.finding("level", after.quoted, after.location, other=before.shown)
            elif min(before.value, wrong.value) < after.value < max(before.value, wrong.value):
                yield wrong_score.finding("carried over", after.quoted, after.location, other=before.shown)
            return
        if before.kind != "overlap":
            return
        last = self._by_script.get(Script.LAST_WRONG, {}).get(key)
        if last and key not in self._running and last.value > wrong.value and not _same(last, wrong):
            yield wrong_score.finding("order", wrong.quoted, wrong.location, other=last.shown)
        hesitant = self._by_script.get(Script.HESITANT, {}).get(key)
        if hesitant and hesitant.value < NEARLY * before.value and "soft" not in before.name.lower():
            yield wrong_score.finding("soft", hesitant.quoted, hesitant.location, other=before.shown)

    def _blind(self) -> Iterator[Finding]:
        """Scores of the whole pass that a wrong first batch leaves as they are."""
        whole = [key for key, score in self._real.items() if self._is_tried(key) and score.kind != "score"]
        whole = [key for key in whole if key not in self._running]
        if not whole or not self._has_every_class():
            return
        last_wrong = self._by_script.get(Script.LAST_WRONG, {})
        for key in whole:
            score, last = self._before[key], last_wrong.get(key)
            if last and not _same(last, score) and not any(map(self._responds, whole)):
                yield wrong_score.finding("last batch", score.quoted, score.location)
        for key in (key for key in whole if key in last_wrong or self._has_one_batch):
            score = self._before[key]
            is_flat = _same(score, self._wrong[key]) and _same(score, last_wrong.get(key, score))
            is_named_for_validation = re.search(r"(?i)val|test", score.name) and self._first.is_dense
            if is_flat and (not any(map(self._responds, self._real)) or (is_named_for_validation and score.value > 0)):
                yield wrong_score.finding("blind", score.quoted, score.location)
