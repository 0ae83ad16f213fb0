"""Runs the real post-processing and metric on made-up predictions, as a validation loop does."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from monai.data import MetaTensor, decollate_batch
from monai.transforms import Invertd, MapTransform, apply_transform

from voxlint.engine.plan import flatten
from voxlint.runtime.copies import only_outputs
from voxlint.runtime.errors import is_library
from voxlint.training.calls import Thrown, attempt
from voxlint.training.devices import CannotRun, tensors_in
from voxlint.training.faults import Part
from voxlint.training.feed import Feed

PREDICTION = "pred"
Metric = Callable[..., object]


class Stopped(Exception):
    """Raised where a part of validation raises."""

    def __init__(self, part: Part, position: int, error: str, given: object) -> None:
        self.part, self.position, self.error = part, position, error
        self.given = tuple(tuple(tensor.shape) for tensor in tensors_in(given))


class Processed(NamedTuple):
    """The predictions and labels after post-processing, with one entry for each item of the batch."""

    predictions: list[object]
    labels: list[object]
    stages: list[object]  # the first prediction after each step


def steps_of(post: object) -> list[object]:
    return [] if post is None else list(flatten(post))


def is_discrete(value: object) -> bool:
    tensors = tensors_in(value)[:1]
    return bool(tensors) and bool((tensors[0].double() % 1 == 0).all())


def keys_of(step: object) -> tuple[Hashable, ...]:
    return tuple(step.keys) if isinstance(step, MapTransform) else ()


class PostProcessing:
    """Runs the post-processing of predictions and labels.

    Steps that undo the pipeline or save are left out: ``inversion`` follows those.
    """

    def __init__(self, post_pred: object, post_label: object, feed: Feed) -> None:
        image, label, self._others = feed.image, feed.label, feed.others
        self.steps: dict[Part, list[object]] = {"post_pred": steps_of(post_pred), "post_label": steps_of(post_label)}
        self.image, self.label = image, "label" if label is None else label
        named = [
            key
            for step in self.steps["post_pred"]
            for key in keys_of(step)
            if key not in (image, self.label, *feed.others)
        ]
        self.prediction = PREDICTION if PREDICTION in named or not named else named[0]

    def __call__(self, returned: object, label: torch.Tensor | None) -> Processed:
        done = Processed([], [], [])
        outputs = attempt("post_pred", partial(decollate_batch, returned))
        if isinstance(outputs, Thrown) or not isinstance(outputs, list):
            error = outputs.text if isinstance(outputs, Thrown) else "TypeError: the output has no batch axis"
            raise Stopped("post_pred", 0, error, returned)
        for item, output in enumerate(outputs):
            data = {self.prediction: _tracked(output)}
            if label is not None and item < len(label):
                data[self.label] = _tracked(label[item].clone())
            data[self.image] = MetaTensor(torch.zeros(1, *tensors_in(output)[0].shape[1:])) if tensors_in(output) else 0
            data = self._through("post_pred", self.prediction, data, done.stages if not item else [])
            data = self._through("post_label", self.label, data, []) if self.label in data else data
            done.predictions.append(data.get(self.prediction))
            done.labels.append(data.get(self.label))
        return done

    def _through(
        self, part: Part, key: Hashable, data: dict[Hashable, object], stages: list[object]
    ) -> dict[Hashable, object]:
        steps = self.steps[part]
        is_keyed = any(map(keys_of, steps))
        for position, step in enumerate(steps):
            if not (only_outputs(step) or isinstance(step, Invertd)):
                given = data if is_keyed else data[key]
                result = attempt(part, partial(apply_transform, step, given))
                if isinstance(result, Thrown):
                    is_own = not is_library(type(step).__module__)
                    if is_keyed and ((is_own and result.lacks_entry) or set(keys_of(step)) & set(self._others)):
                        raise CannotRun("it reads more of the batch than the prediction and the label")
                    raise Stopped(part, position, result.text, data.get(key))
                data = dict(result) if is_keyed and isinstance(result, Mapping) else {**data, key: result}
            stages.append(data.get(key))
        return data


def _tracked(value: object) -> object:
    return MetaTensor(value) if type(value) is torch.Tensor and value.ndim else value


def score(metric: Metric | None, predictions: Sequence[object], labels: Sequence[object]) -> np.ndarray:
    """Every number that the metric gives for these items."""
    if metric is None:
        return np.zeros(0)

    def cumulative() -> object:
        metric.reset()  # type: ignore[attr-defined]
        metric(y_pred=list(predictions), y=list(labels))
        return metric.aggregate()  # type: ignore[attr-defined]

    def stacked() -> object:
        return metric(*(torch.stack([torch.as_tensor(item) for item in items]) for items in (predictions, labels)))

    calls = [cumulative] if hasattr(metric, "aggregate") else [lambda: metric(list(predictions), list(labels)), stacked]
    for call in calls:
        if not isinstance(result := attempt("metric", call), Thrown):
            return _numbers(result)
        error = result.text
    raise Stopped("metric", 0, error, (predictions[:1], labels[:1]))


def _numbers(result: object) -> np.ndarray:
    if isinstance(result, Mapping):
        return _numbers(list(result.values()))
    if isinstance(result, list | tuple):
        return np.concatenate([np.zeros(0), *map(_numbers, result)])
    is_number = isinstance(result, torch.Tensor | np.ndarray | np.number | int | float)
    return torch.as_tensor(result).detach().double().flatten().numpy() if is_number else np.zeros(0)
