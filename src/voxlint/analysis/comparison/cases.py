"""Compares two pipelines case by case, and on files unlike the example."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import replace
from functools import cached_property

from voxlint.analysis.comparison.difference import Difference, Side, are_alike
from voxlint.analysis.comparison.geometry import geometry_differences, geometry_of
from voxlint.analysis.comparison.values import class_differences, intensity_differences, output_of
from voxlint.analysis.subjects import Comparison, spread
from voxlint.engine.traits import Trait
from voxlint.model.spec import Spec
from voxlint.trace.walk import Trace


class Differences:
    """Iterates over the ways in which evaluation's output differs from training's."""

    def __init__(self, subject: Comparison) -> None:
        self._subject, self._training, self._evaluation = subject, subject.training, subject.evaluation
        self._of_values: dict[Hashable, list[Difference]] = {}

    def __iter__(self) -> Iterator[tuple[Hashable, int, Difference]]:
        """Each difference, with the key and the case of evaluation that shows it."""
        for key in filter(self._is_used, (*self._subject.images, *self._labels)):
            for case in self._subject.cases:
                yield from ((key, case, difference) for difference in self._in_case(key, case))
        if self._evaluation.scope.example:
            for key in self._subject.images:
                yield from ((key, 0, difference) for difference in self._on_other_files(key))

    def _is_used(self, key: Hashable) -> bool:
        """Whether evaluation uses the key.

        The label of a test pipeline stands in the sample only for training to load.
        """
        steps, source = self._evaluation.steps, self._evaluation.first.ends[0].values[key].source
        is_left_over = source is not None and source.step is None and any(step.loads for step in steps)
        return not is_left_over or any(key in step.keys for step in steps)

    @cached_property
    def _labels(self) -> list[Hashable]:
        run = self._evaluation
        return [
            key
            for key, value in run.first.ends[0].values.items()
            if value.is_image and (not run.keys or key in run.keys) and run.roles.guess(key, value).name == "label"
        ]

    def _in_case(self, key: Hashable, case: int) -> list[Difference]:
        """The differences that one case shows.

        Where each pipeline has its own cases, a case differs only in what no case of training shares with it.
        """
        training, evaluated = self._training, self._evaluation.trace(case)
        if self._subject.on_same_cases:
            return self._between(training.trace(case), evaluated, key)
        traces = (training.trace(own) for own in spread(training))
        own_cases = (traced for traced in traces if output_of(traced, key))
        left = self._between(next(own_cases, training.first), evaluated, key)
        while left and (trained := next(own_cases, None)):
            left = _also_in(left, self._between(trained, evaluated, key))
        if any(difference.what == "spacing" for difference in left):  # it varies by file: only the steps' part counts
            alike = training.examiner.trace(self._evaluation.samples[case], voxels=False)
            left = _also_in(left, self._between(alike, evaluated, key), "spacing")
        return left

    def _between(self, trained: Trace, evaluated: Trace, key: Hashable) -> list[Difference]:
        ours, theirs = output_of(trained, key), output_of(evaluated, key)
        if not (ours and theirs and theirs.value.source):
            return []
        examiner, is_label = self._evaluation.examiner, key in self._labels
        evidence = (
            key,
            ours.value.history,
            theirs.value.history,
            theirs.value.usual_channels,
            theirs.value.source.header.dtype,
        )
        if evidence not in self._of_values:
            compare = class_differences if is_label else intensity_differences
            found = list(compare(ours, theirs, examiner.sampled))
            if found and is_label and examiner.roles.settle(key, theirs.value) != "label":
                found = list(intensity_differences(ours, theirs, examiner.sampled))
            self._of_values[evidence] = found
        if is_label:  # it may stay on its own grid, to be scored there
            return self._of_values[evidence]
        return [
            *geometry_differences(geometry_of(trained, key), geometry_of(evaluated, key)),
            *self._of_values[evidence],
        ]

    def _have_equal_steps(self, key: Hashable) -> bool:
        """Whether both have the same steps. Then no file can part the two, which spares tracing them again."""
        sides, channels = [], []
        for run in (self._training, self._evaluation):
            output, geometry = output_of(run.first, key), geometry_of(run.first, key)
            sides.append([*geometry.scaling, *output.steps] if output and geometry else [])
            channels.append(geometry and geometry.channels)
        return channels[0] == channels[1] and len(sides[0]) == len(sides[1]) and all(map(are_alike, *sides))

    def _on_other_files(self, key: Hashable) -> Iterator[Difference]:
        """The differences on files unlike the example.

        An example that needs no turning or resampling hides a step that only one pipeline has.
        """
        runs = (self._training, self._evaluation)
        probed = any(step.rule is None for run in runs for step in run.steps)
        for what, trait in (("orientation", Trait.REORIENTS), ("spacing", Trait.RESPACES)):
            names = self._subject.image_names
            steps = [[step for step in run.steps if step.has(trait) and names & set(step.keys)] for run in runs]
            if steps.count([]) == 1:
                sides = [Side("made uniform" if own else "as in each file", own) for own in steps]
                yield Difference(what, sides[0], sides[1], "note" if probed else "warning")
        if self._evaluation.scope.no_sample and not self._have_equal_steps(key):
            sample = {name: _awkward(held) for name, held in self._evaluation.samples[0].items()}
            trained, evaluated = (run.examiner.trace(sample) for run in runs)
            for difference in self._between(trained, evaluated, key):
                doubt = "for files of several channels, or with their axes in another order"
                yield difference._replace(severity="note", doubt=doubt)


def _awkward(held: object) -> object:
    """A placeholder with three channels, whose axes are in another order."""
    if not isinstance(held, Spec):
        return held
    return replace(held, shape=(3, *held.shape[1:]), axcodes="PIR" if len(held.shape) > 3 else None)


def _also_in(differences: list[Difference], others: list[Difference], only: str = "") -> list[Difference]:
    kinds = {other.what for other in others}
    return [each for each in differences if each.what in kinds or (only and each.what != only)]
