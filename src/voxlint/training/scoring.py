"""Judges post-processing and metric together: the right answer must score best, and a wrong one worse."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from math import prod

import numpy as np
import torch
from monai import metrics

from voxlint.model.finding import Severity
from voxlint.training.answers import SyntheticBatch, are_classes
from voxlint.training.devices import tensors_in
from voxlint.training.faults import MisplacedThreshold, NotFollowed, Remedy, TrainingFault, WrongScore
from voxlint.training.feed import Feed
from voxlint.training.labels import distinct_rows
from voxlint.training.postprocessing import Metric, PostProcessing, Processed, Stopped, is_discrete, score

SURE, LIKELY, HESITANT = 12.0, 5.0, 0.02  # logits
MOST_ERASED = 0.1  # of a class in the true label: less is taken for specks of its own
SPARSE = 23  # one voxel in so many keeps its class
MOST_REAL_ELEMENTS = 2**27
_RANKING = tuple(
    getattr(metrics, name) for name in ("ROCAUCMetric", "AveragePrecisionMetric") if hasattr(metrics, name)
)


def _alike(first: np.ndarray, second: np.ndarray, tolerance: float = 1e-6) -> bool:
    return first.shape == second.shape and bool(np.allclose(first, second, tolerance, tolerance, equal_nan=True))


def _tensor(items: Sequence[object]) -> torch.Tensor | None:
    """The items as one batch."""
    with suppress(TypeError, ValueError, RuntimeError):
        return torch.stack([torch.as_tensor(item).as_subclass(torch.Tensor) for item in items]).double()
    return None


class Scoring:
    """Judges the post-processing and the metric on made-up answers.

    ``infer`` takes scores to what the inferer returns. With ``as_values`` the network predicts the label itself.
    """

    def __init__(
        self,
        post: PostProcessing,
        metric: Metric | None,
        synthetic: SyntheticBatch,
        as_values: bool,
        infer: Callable[[SyntheticBatch, torch.Tensor], object],
    ) -> None:
        self.post, self.metric, self.synthetic, self.as_values, self._infer = post, metric, synthetic, as_values, infer
        rows = synthetic.rows.tolist()
        self.is_regression = (
            as_values and not synthetic.is_index and not (are_classes(rows) and synthetic.rows.max() <= 1)
        )

    def answer(self, hot: torch.Tensor, margin: float = SURE, offset: float = 0.0) -> torch.Tensor:
        """An answer as it leaves the network."""
        logits = margin * (2 * hot - 1) + offset
        if self.as_values or self.synthetic.activation.name == "unknown":
            return hot if margin == SURE else logits.sigmoid()
        return self.synthetic.activation(logits)

    def processed(self, scores: torch.Tensor) -> Processed:
        return self.post(self._infer(self.synthetic, scores), self.synthetic.label)

    @cached_property
    def right_scores(self) -> torch.Tensor:
        return self.synthetic.spread(self.synthetic.rows) if self.is_regression else self.answer(self.synthetic.hot)

    @cached_property
    def right(self) -> Processed:
        return self.processed(self.right_scores)

    @cached_property
    def hesitant(self) -> Processed:
        return self.processed(self.answer(self.synthetic.hot, HESITANT))

    @cached_property
    def right_score(self) -> np.ndarray:
        return self.score_of(self.right)

    def score_of(self, done: Processed) -> np.ndarray:
        return score(self.metric, done.predictions, done.labels)

    def _agree(self, first: Processed, second: Processed) -> bool:
        ours, theirs = _tensor(first.predictions), _tensor(second.predictions)
        return (
            ours is None or theirs is None or (ours.shape == theirs.shape and torch.allclose(ours, theirs, atol=1e-4))
        )

    @cached_property
    def looks_at_neighbours(self) -> bool:
        """Whether the post-processing of a voxel hangs on others, so that a made-up label says little."""
        scores, right = self.right_scores, _tensor(self.right.predictions)
        if scores.ndim < 4 or right is None or right.shape[2 - scores.ndim :] != scores.shape[2:]:
            return False
        places = torch.arange(prod(scores.shape[2:])).reshape(scores.shape[2:])
        lattice = (slice(1, None, 3),) * places.ndim  # specks of other classes, as islands and as holes
        places[lattice] = torch.randint(
            places.numel(), places[lattice].shape, generator=torch.Generator().manual_seed(0)
        )
        order = places.flatten()
        mixed = _tensor(self.processed(scores.flatten(2)[..., order].reshape(scores.shape)).predictions)
        flat = (len(right), -1, len(order))
        return mixed is not None and not torch.allclose(mixed.reshape(flat), right.reshape(flat)[..., order], atol=1e-4)

    def fault(self, is_exclusive: bool) -> TrainingFault | None:
        """The first fault that is found.

        Raises ``Stopped``. ``is_exclusive`` says that training leaves the logits' common offset free.
        """
        hot = self.synthetic.hot
        noise = self.synthetic.noise()
        wrong = (
            [self.right_scores + noise, -self.right_scores]
            if self.is_regression
            else [self.answer(1 - hot), self.answer((noise > 0).float(), 3.0)]
        )
        spoilt = [self.processed(scores) for scores in wrong]
        if all(self._agree(self.right, other) for other in spoilt) and _tensor(self.right.predictions) is not None:
            return WrongScore(part="post_pred", why="blind", position=self._first_blind(spoilt[0]))
        if self.metric is not None and self.right_score.size:
            if all(_alike(self.right_score, self.score_of(other)) for other in spoilt):
                return WrongScore(part="metric", why="blind", numbers=self._mean(self.right_score), remedy=self._remedy)
            if (
                self._ideals
                and not any(_alike(self.right_score, ideal, 5e-3) for ideal in self._ideals)
                and self._falls_short(spoilt[0])
            ):
                numbers = (*self._mean(self.right_score), *self._mean(self._ideals[0]))
                return WrongScore(part="metric", why="not best", numbers=numbers, remedy=self._remedy)
        if self.is_regression:
            return None
        fault = self._threshold() or self._unscored() or self._softness()
        return fault or (self._offset() if is_exclusive else None) or self._background()

    def _falls_short(self, wrong: Processed) -> bool:
        """Whether the right answer's score is a true shortfall.

        A metric that takes logits scores it beyond the label itself.
        """
        scores = [self.right_score, self.score_of(wrong), *self._ideals]
        with suppress(Stopped):
            scores.append(score(self.metric, list(self.synthetic.hot), self.right.labels))
        right, worst, *ideals = (self._mean(own)[0] for own in scores)
        is_beyond = any(worst < ideal < right or right < ideal < worst for ideal in ideals)
        return not is_beyond or is_discrete(self.hesitant.predictions)

    def _first_blind(self, other: Processed) -> int:
        pairs = enumerate(zip(self.right.stages, other.stages))
        return next((n for n, pair in pairs if self._agree(*(Processed([stage], [], []) for stage in pair))), 0)

    @staticmethod
    def _mean(numbers: np.ndarray) -> tuple[float]:
        return (float(numbers[np.isfinite(numbers)].mean()) if np.isfinite(numbers).any() else float(numbers[0]),)

    @property
    def _remedy(self) -> Remedy | None:
        return None if self.is_regression or is_discrete(self.hesitant.predictions) else "discrete"

    @cached_property
    def _ideals(self) -> list[np.ndarray]:
        """The scores of the label against itself: as it is given, and in the form of the prediction."""
        labels, ideals = self.right.labels, []
        shape = next((tensor.shape for tensor in tensors_in(self.right.predictions)), None)
        forms = [labels]
        if not self.is_regression and shape is not None:
            own = (self.synthetic.hot, self.synthetic.hot.argmax(1, keepdim=True).float())
            forms += [list(form) for form in own if form.shape[1:] == shape]
        for form in forms:
            with suppress(Stopped):
                ideal = score(self.metric, form, form)
                ideals += [ideal] if ideal.shape == self.right_score.shape and np.isfinite(ideal).any() else []
        return ideals

    def _threshold(self) -> TrainingFault | None:
        """Test for a misplaced threshold.

        A cut above one half is the author's choice, if what it cuts are the true probabilities.
        """
        stages, steps = self.hesitant.stages, self.post.steps["post_pred"]
        position = next((n for n, stage in enumerate(stages) if is_discrete(stage)), None)
        if self.as_values or position is None or self._agree(self.right, self.hesitant):
            return None
        fault = partial(MisplacedThreshold, part="post_pred", position=position)
        if not self.synthetic.activation.name:
            for cut in [step / 20 for step in (10, *range(1, 20))]:
                if not self._agree(*(self.processed(self.synthetic.logits(cut + gap, -SURE)) for gap in (-1e-4, 1e-4))):
                    return fault(why="logits", threshold=cut)
        if position and type(steps[position]).__module__.startswith("monai."):
            logits, given = self.synthetic.logits(HESITANT)[0], _tensor([stages[position - 1]])
            proper = (logits.sigmoid(), logits.softmax(0))
            if (
                given is not None
                and given[0].shape == logits.shape
                and not any(given[0].float().allclose(p, atol=1e-4) for p in proper)
            ):
                return fault(why="doubled")
        is_met = self._agree(self.right, self.processed(self.answer(self.synthetic.hot, LIKELY)))
        return None if is_met else fault(why="doubled")

    def _offset(self) -> TrainingFault | None:
        if self.synthetic.activation.name or not is_discrete(self.hesitant.predictions):
            return None
        shifted = self.processed(self.answer(self.synthetic.hot, SURE, 2 * SURE))
        return (
            None
            if self._agree(self.right, shifted)
            else MisplacedThreshold(part="post_pred", severity="note", why="offset")
        )

    def _unscored(self) -> TrainingFault | None:
        """Test for a class whose mistakes reach the metric, and cost nothing."""
        table, hot = self.synthetic.table, self.synthetic.hot
        channels = hot.shape[1]
        has_background = channels > 1 and bool((table.sum(1) == 1).all())
        if self.metric is None or not self.right_score.size or (hot.ndim == 2 and channels <= 2):
            return None
        for channel in dict.fromkeys((channels - 1, int(has_background))):
            places = torch.arange(hot[:, 0].numel()).reshape(hot[:, 0].shape)
            is_set = hot[:, channel] > 0
            is_clear = hot[:, 0] > 0 if has_background else ~is_set
            missed, invented = (mask & (places >= places[mask].float().median()) for mask in (is_set, is_clear))
            spoilt = hot.clone()
            spoilt[:, channel] = (is_set & ~missed | invented).float()
            if has_background:
                spoilt[:, 0] = (is_clear & ~invented | missed).float()
            done = self.processed(self.answer(spoilt))
            if not self._agree(self.right, done) and _alike(self.right_score, self.score_of(done)):
                return WrongScore(part="metric", why="unscored", channel=channel)
        return None

    def _softness(self) -> TrainingFault | None:
        if self.metric is None or not self.right_score.size:
            return None
        if is_discrete(self.hesitant.predictions):
            return WrongScore(part="metric", why="ranks") if isinstance(self.metric, _RANKING) else None
        hesitant = self.score_of(self.hesitant)
        if self.as_values or _alike(hesitant, self.right_score, 0.01):
            return None
        opposite = self.score_of(self.processed(self.answer(1 - self.synthetic.hot, HESITANT)))
        if not np.allclose(self.right_score, 1, atol=5e-3) and not _alike(hesitant, opposite):
            return None  # it measures an error of the probabilities themselves
        numbers = (*self._mean(hesitant), *self._mean(self.right_score))
        return WrongScore(part="metric", why="soft", numbers=numbers, remedy="discrete")

    def _background(self) -> TrainingFault | None:
        """Test for a score that counts the background's voxels too, and so is near 1 for finding nothing."""
        synthetic = self.synthetic
        if self.metric is None or synthetic.index.ndim < 3 or not self.right_score.size:
            return None
        if not np.allclose(self.right_score, 1) or not is_discrete(self.hesitant.predictions):
            return None
        background = int(
            synthetic.table[:, 1:].sum(1).argmin() if synthetic.table.shape[1] > 1 else synthetic.table.argmin()
        )
        sparse = SyntheticBatch(synthetic.signature, synthetic.rows.tolist())
        places = torch.arange(synthetic.index.numel()).reshape(synthetic.index.shape)
        sparse.index = torch.where(places % SPARSE == 0, synthetic.index, background)
        nothing = synthetic.table[background].reshape(1, -1, *[1] * (synthetic.index.ndim - 1)).expand_as(synthetic.hot)
        scores = self.score_of(self.post(self._infer(synthetic, self.answer(nothing)), sparse.label))
        if not (scores > 0.9).all() or (sparse.index == background).all():
            return None
        share = float((sparse.index != background).float().mean())
        return WrongScore(part="metric", severity="note", why="background", numbers=(float(scores.min()), share))

    def reads_background(self) -> bool:
        """Whether noise in the first channel changes the other channels' predictions, or the score."""
        scores = self.right_scores.clone()
        scores[:, 0] = self.answer((self.synthetic.noise() > 0).float(), 2 * SURE)[:, 0]
        noisy = self.processed(scores)
        ours, theirs = _tensor(self.right.predictions), _tensor(noisy.predictions)
        if ours is None or theirs is None or ours.shape != scores.shape or not ours[:, 1:].equal(theirs[:, 1:]):
            return True
        return not _alike(self.right_score, self.score_of(noisy))

    def on_real_labels(self, feed: Feed) -> Iterator[TrainingFault]:
        """What the post-processing erases of the true labels themselves."""
        right = _tensor(self.right.predictions)
        if feed.real_labels is None or right is None:
            yield NotFollowed(part="post_pred", why="real labels")
            return
        worst: dict[int, tuple[float, int]] = {}
        seen = 0
        for case, label in feed.real_labels():
            rows, index = distinct_rows(label, self.synthetic.rows.shape[1])
            index = index.reshape(label.shape[-self.synthetic.signature.rank :])
            if index.numel() * self.synthetic.hot.shape[1] > MOST_REAL_ELEMENTS:
                continue
            real = SyntheticBatch(self.synthetic.signature.over((1, 1, *index.shape)), rows)
            real.index, seen = index[None], seen + 1
            done = _tensor(self.post(real.returned(self.answer(real.hot)), None).predictions)
            for position, row in enumerate(rows):
                known = (self.synthetic.rows == torch.tensor(row)).all(1).nonzero()
                if done is not None and len(known) and any(row[1:] if len(row) > 1 and sum(row) == 1 else row):
                    expected = right.reshape(len(right), -1, *self.synthetic.index.shape[1:]).movedim(1, -1)
                    wanted = expected[self.synthetic.index == int(known[0])].mode(0).values
                    got = done.reshape(-1, *index.shape).movedim(0, -1)[index == position]
                    erased = float(((got - wanted).abs().amax(1) > 0.5).float().mean())
                    worst[case] = max(worst.get(case, (0.0, 0)), (erased, int(real.table[position].argmax())))
        harmed = {case: found for case, found in worst.items() if found[0] > MOST_ERASED}
        if not seen:
            yield NotFollowed(part="post_pred", why="real labels")
        elif harmed:
            share, channel = max(harmed.values())
            severity: Severity = "warning" if 2 * len(harmed) >= seen else "note"
            yield WrongScore(
                part="post_pred",
                severity=severity,
                why="erased",
                numbers=(share,),
                channel=channel,
                cases=tuple(harmed),
                position=max(len(self.post.steps["post_pred"]) - 1, 0),
            )
