"""Judges the scores that a program has shown, by what its network was made to answer in each pass."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from itertools import pairwise
from math import isclose, isnan
from typing import NamedTuple

from torch import nn

from voxlint.checks import wrong_score
from voxlint.model.finding import Finding
from voxlint.source.rehearsal.batches import Pass, Script
from voxlint.source.rehearsal.loaders import Loop
from voxlint.source.rehearsal.scores import Score

CLEARLY_LOW = 0.7  # of the best score. An answer that is brought back to the scan's own grid may lose up to there
LEAST_CARRIED_OVER = 0.6  # of the best score: a mean over three validations, of which two were perfect
LIKE_A_LOSS = 0.02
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
    trial = _Trial(loop.passes, scores)
    findings = list(trial.findings(_share_served(loop)))
    ideal = [score for key, score in scores.items() if trial.is_score(key) and not trial.is_diluted(score, loop)]
    ideal.sort(key=lambda score: (score.kind != "overlap", (score.location, score.name) in first.running_scores))
    return ScoreVerdict(findings[:1], next(iter(ideal), None))


def _share_served(loop: Loop) -> float:
    first = loop.passes[0]
    return first.served / loop.supply.length if first.is_cut and loop.supply.length else 1.0


def _same(first: Score, second: Score) -> bool:
    return first.shown == second.shown or isclose(first.value, second.value, rel_tol=2e-3, abs_tol=1e-6)


def _share_of_best(score: Score) -> float:
    return score.value / 100 if score.value > 1.001 else score.value


def _on_training(passes: Sequence[Pass], scores: Mapping[Key, Score]) -> Iterator[Finding]:
    """Only that they follow the answer. In training a score is often soft, and is taken on a few patches."""
    for right, wrong in pairwise(passes):
        shared = [key for key in scores if key in right.scores and key in wrong.scores and scores[key].kind != "score"]
        is_tried = wrong.script is Script.WRONG and shared and right.is_sure and wrong.is_sure
        if is_tried and all(right.scores[key].shown == wrong.scores[key].shown != "nan" for key in shared):
            yield wrong_score.finding("blind", right.scores[shared[0]].quoted, scores[shared[0]].location)


class _Trial:
    """The passes of one validation loop. Scores are compared only between passes over the same batches."""

    def __init__(self, passes: Sequence[Pass], scores: Mapping[Key, Score]) -> None:
        self._first, self._scores = passes[0], scores
        scripts = [each.script for each in passes]
        self._by_script = {each.script: each.scores for each in passes if each.is_sure}
        self._wrong = self._by_script.get(Script.FIRST_WRONG, {})
        place = scripts.index(Script.FIRST_WRONG) if self._wrong else 0
        self._before = passes[place - 1].scores if place else {}
        self._after = passes[place + 1].scores if 0 < place < len(passes) - 1 else {}
        self._is_shifted = any(each.is_shifted for each in passes)
        self._batches = passes[place].served
        self._running = {key for each in passes[: place + 1] for key in each.running_scores}

    def _is_tried(self, key: Key) -> bool:
        """Whether a wrong answer was given on batches for which the right one scores as on the real ones."""
        if key not in self._before or key not in self._wrong:
            return False
        return (not self._first.is_cut and _same(self._before[key], self._scores[key])) or self._is_alike(key)

    def _is_alike(self, key: Key) -> bool:
        before, real = self._before[key], self._scores[key]
        return not isnan(before.value) and (_same(before, real) or (0 < real.value < 0.9 and 0 < before.value < 0.9))

    def _responds(self, key: Key) -> bool:
        return self._is_tried(key) and not _same(self._before[key], self._wrong[key])

    def is_score(self, key: Key) -> bool:
        """Unlike a loss that bears a score's name, or a number that is left from another loop."""
        if self._responds(key):
            rises = self._wrong[key].value > self._before[key].value
            return not (rises and self._scores[key].kind == "overlap")
        return not (self._is_tried(key) and any(map(self._responds, self._scores)))

    def is_diluted(self, score: Score, loop: Loop) -> bool:
        """Whether the program may have divided it by the length of the whole loader."""
        return score.kind == "overlap" and _share_of_best(score) <= 1.1 * _share_served(loop) < 1.1

    def findings(self, served: float) -> Iterator[Finding]:
        keys = list(filter(self.is_score, self._scores))
        keys.sort(key=lambda key: key in self._running)
        for key in keys:
            yield from self._not_best(key, served)
        for key in filter(self._responds, keys):
            yield from self._inconsistent(key)
        whole = [key for key in keys if self._is_tried(key) and key not in self._running]
        if whole and not any(map(self._responds, self._scores)) and self._has_every_class():
            score, last = self._before[whole[0]], self._by_script.get(Script.LAST_WRONG, {}).get(whole[0])
            why = "last batch" if last and not _same(last, score) else "blind"
            if score.kind != "score" and (why == "last batch" or last or self._batches == 1):
                yield wrong_score.finding(why, score.quoted, score.location)

    def _has_every_class(self) -> bool:
        seen = frozenset().union(*self._first.classes.values())
        return len(seen) == self._first.class_count > 0 and (
            self._first.is_dense or len(self._first.classes) > len(seen)
        )

    def _not_best(self, key: Key, served: float) -> Iterator[Finding]:
        score, first = self._scores[key], self._first
        if score.kind != "overlap" or not self._has_every_class() or not 0 <= score.value <= 100:
            return
        share = _share_of_best(score)
        if served < 1 and share <= 1.1 * served:
            share /= served
        is_sum = (
            score.value > 1.001 and abs(score.value - round(score.value)) < 0.01 and score.value <= len(first.classes)
        )
        present = sum(map(len, first.classes.values())) - len(first.classes) * (first.class_count > 1)
        present_share = present / (len(first.classes) * max(first.class_count - 1, 1)) if first.is_dense else 1
        if share < CLEARLY_LOW * min(present_share, 1) and not is_sum:
            may_be_loss = _share_of_best(score) < LIKE_A_LOSS and not self._is_tried(key)
            yield wrong_score.finding("not best", score.quoted, score.location, "note" if may_be_loss else "warning")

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
        if hesitant and hesitant.value < 0.95 * before.value and "soft" not in before.name.lower():
            yield wrong_score.finding("soft", hesitant.quoted, hesitant.location, other=before.shown)
