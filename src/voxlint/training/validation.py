"""Follows a validation case through the inferer, the network, the post-processing and the metric."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from math import prod

import torch
from monai.inferers import SliceInferer, SlidingWindowInferer
from monai.transforms import Invertd
from numpy import isnan

from voxlint.training.activation import FREE, UNKNOWN
from voxlint.training.answers import BatchSignature, SyntheticBatch, are_classes, strays
from voxlint.training.calls import Thrown
from voxlint.training.classes import rows_for, unmatched_classes
from voxlint.training.devices import CannotRun, tensors_in
from voxlint.training.faults import (
    ClassWithoutOutput,
    NotFollowed,
    OtherPlanes,
    Part,
    PartRaises,
    Remedy,
    TrainingFault,
    WrongScore,
)
from voxlint.training.feed import Row, Sizes
from voxlint.training.inferer import Inferer, assemble, sliced_axis, windows
from voxlint.training.inputs import Batch, InputCheck, batches_of
from voxlint.training.inversion import Inversion
from voxlint.training.loading import Loading
from voxlint.training.network import Network, Pass
from voxlint.training.parts import Followed
from voxlint.training.postprocessing import PostProcessing, Stopped
from voxlint.training.scoring import Scoring

MOST_SCORED = 2**22  # elements of a made-up prediction


class Validation:
    """Follows one loader's cases from the inferer to the metric, and notes the faults."""

    def __init__(self, followed: Followed, network: Network, loading: Loading, trained: Followed | None) -> None:
        feed, parts = followed.feed, followed.parts
        trained = trained or Followed("training", feed, parts)
        self._network, self._loading, self._feed, self._parts, self._trained = network, loading, feed, parts, trained
        self._post = PostProcessing(parts.post_pred, parts.post_label, feed)
        self._metric = None if feed.label is None else parts.metric
        self._window: BatchSignature | None = None  # where the inferer changes the network's answers
        self._part: Part = "inferer"
        self._goal = trained.goal
        self.followed = followed

    def follow(self) -> None:
        try:
            self._follow()
        except CannotRun as reason:
            self.followed.add(NotFollowed(part=self._part, why="cannot run", error=str(reason)))
        raising = next((fault for fault in self.followed.of_kind(PartRaises) if fault.part != "network"), None)
        scoring = [place for place in self.followed.places if place[0] not in ("inferer", "network")]
        if raising and any(place not in self.followed.shapes for place in scoring):
            self.followed.add(NotFollowed(part=raising.part, why="stopped"))

    def _follow(self) -> None:
        inferer = self._parts.inferer
        batches = batches_of(self._feed, self._network, isinstance(inferer, SliceInferer))
        input_check = self.followed.input_check = InputCheck(self._network, "validation", batches, self._shown(batches))
        self._part, self.followed.patch = "network", self._trained_patch(batches)
        self.followed.add(*input_check.faults(self._feed.is_guessed))
        if not (kinds := input_check.kinds()):
            self.followed.add(NotFollowed(part="network", why="input"))
        for position, (batch, shape, dtype) in enumerate(kinds):
            self._part = "network"
            done = self._network.run(shape, dtype, training=False, graph=not position)
            if not done.outputs:
                self.followed.add(NotFollowed(part="post_pred", why="input" if done.error else "output"))
                return
            window = BatchSignature(done.returned, shape, dtype, len(shape) - 2)
            signature = batch.signature(done.returned if shape == batch.image else window.over(batch.image).returned)
            if not position:
                self._measure(batch, done, window, signature)
                self._part = "inferer"
                if inferer is not None and not self._assembles(inferer, batch, window, signature.channels):
                    return
            self._part = "post_pred"
            if not self._scores(
                self._with_fitting_label(input_check, batch, signature),
                tuple(batches.get(batch, ())) if position else None,
            ):
                return
        if input_check.resized and self._metric is not None:
            batch, works = next(iter(input_check.resized.items()))
            shape, dtype = input_check.shown[batch]
            window = BatchSignature(
                self._network.run(shape, dtype, training=False).returned, shape, dtype, len(shape) - 2
            )
            signature = batch.signature(window.over(batch.image).returned)
            if stop := self._stop(signature, signature.likely_rows()):
                self.followed.add_resized(input_check, window.main.shape, works, stop.error)

    def _trained_patch(self, batches: dict[Batch, list[int]]) -> Sizes:
        input_check, shapes = self._trained.input_check, self._trained.shapes.get(("network", 0))
        if self._parts.inferer is not None or input_check is None or not input_check.fitting or not shapes:
            return ()
        sizes = {batch.image[2:] for batch in input_check.batches}
        is_dense = shapes["pred"][2 - len(shapes["image"]) :] in sizes
        return sizes.pop() if is_dense and len(sizes) == 1 and sizes != {batch.image[2:] for batch in batches} else ()

    def _shown(self, batches: dict[Batch, list[int]]) -> dict[Batch, tuple[Sizes, str]]:
        if self._parts.inferer is None:
            return {batch: batch[:2] for batch in batches}
        shown: dict[Batch, tuple[Sizes, str]] = {}
        failed: dict[Batch, Thrown] = {}
        for dtype in {batch.image_dtype for batch in batches}:
            own = [batch for batch in batches if batch.image_dtype == dtype]
            found = windows(self._parts.inferer, list(dict.fromkeys(batch.image for batch in own)), dtype)
            for batch in own:
                window = found[batch.image]
                (failed if isinstance(window, Thrown) else shown)[batch] = window  # type: ignore[assignment]
        if failed:
            batch, thrown = next(iter(failed.items()))
            cases = tuple(sorted({case for batch in failed for case in batches[batch]}))
            severity = "note" if self._feed.is_guessed else batch.severity if shown else "error"
            remedy: Remedy | None = "channel axis" if self._network.misses_channel(batch.image) else None
            fault = PartRaises(part="inferer", error=thrown.text, given=(batch.image,), remedy=remedy)
            self.followed.add(replace(fault, severity=severity, cases=cases))
        return shown

    def _measure(self, batch: Batch, done: Pass, window: BatchSignature, signature: BatchSignature) -> None:
        shapes = self.followed.shapes
        shapes["network", 0] = {"image": window.label, "pred": window.main.shape}
        if self._parts.inferer is not None:
            shapes["inferer", 0] = {"image": batch.image, "pred": signature.main.shape}
        if not self._network.is_real:
            # Only MONAI's plain sliding window is known to keep the whole output where the network is.
            inferer = self._parts.inferer
            is_plain = type(inferer) in (SlidingWindowInferer, SliceInferer)
            is_kept = is_plain and all(getattr(inferer, name) is None for name in ("device", "sw_device"))
            whole = prod(signature.main.shape) * torch.float32.itemsize if is_kept else 0
            self.followed.needs(self._network.weight_bytes + max(done.held, whole), batch.image)

    def _assembles(self, inferer: Inferer, batch: Batch, window: BatchSignature, channels: int) -> bool:
        """Whether the inferer's output can be had. Where it only puts the windows together, it is not run again."""
        is_monai = type(inferer).__module__.startswith("monai.")
        if len(window.label) < len(batch.image) and (cut := sliced_axis(inferer, batch.image)) is not None:
            axes, seen = self._feed.source_axes, self._trained.feed.source_axes
            missing = [axis for axis, source in enumerate(axes) if source not in seen]
            if len(seen) == 2 and None not in (*axes, *seen) and len(missing) == 1 and missing != [cut]:
                self.followed.add(OtherPlanes(part="inferer", cut=cut, trained=missing[0]))
        is_dense = window.space(window.main.shape) == window.label[2:]
        is_large = window.label != batch.image and prod(window.main.shape[1:]) > MOST_SCORED
        if is_monai and is_dense and is_large:
            return True
        for space in (tuple(min(size, 8) for size in batch.image[2:]), batch.image[2:]):
            if is_large or prod(space) * channels > MOST_SCORED * 8:
                raise CannotRun("its output is too large to make up")
            scores = torch.randn(1, channels, *space)
            if not isinstance(result := assemble(inferer, window, scores), Thrown):
                own, made = tensors_in(result), window.outputs
                is_same = len(own) == len(made) and own[0].shape == scores.shape and own[0].allclose(scores, atol=1e-3)
                self._window = window if is_dense and not is_same else None
                return True
            error = result.text
        self.followed.add(PartRaises(part="inferer", error=error, given=(batch.image,)))
        return False

    def _infer(self, synthetic: SyntheticBatch, scores: torch.Tensor) -> object:
        if self._window is None or self._parts.inferer is None:
            return synthetic.returned(scores)
        result = assemble(self._parts.inferer, self._window, scores)
        if isinstance(result, Thrown):
            raise CannotRun(f"the inferer raises {result.text} on a made-up volume")
        return result

    def _scoring(self, signature: BatchSignature, rows: list[Row]) -> Scoring:
        goal, has_batch_axis = self._goal, signature.main.shape[:1] == signature.label[:1]
        if has_batch_axis and not signature.space(signature.label):  # a metric over scans needs several of each class
            signature = signature.resized(batch=4 * len(rows))
        synthetic = SyntheticBatch(signature, rows, goal.wanted)
        if synthetic.activation == UNKNOWN and goal.reading == "logits":
            synthetic.activation = FREE
        return Scoring(self._post, self._metric, synthetic, self._are_values(signature, rows), self._infer)

    def _are_values(self, signature: BatchSignature, rows: list[Row]) -> bool:
        """Whether the network predicts the label itself. Without a loss to ask, one channel does so for numbers."""
        if (reading := self._goal.reading) or signature.label_channels < signature.channels:
            return reading == "values"
        is_faulty = any(isinstance(fault, ClassWithoutOutput) for fault in self._trained.faults)
        return not is_faulty and (not are_classes(rows) or bool(strays(rows, 1)))

    def _stop(self, signature: BatchSignature, rows: list[Row]) -> Stopped | None:
        """What a first validation raises, if it does so at every size that is tried."""
        stop = None
        for rung in signature.ladder():
            if stop is None or prod(rung.main.shape) <= MOST_SCORED:
                scoring = self._scoring(rung, rows)
                try:
                    scoring.score_of(scoring.processed(scoring.answer(scoring.synthetic.noise().sigmoid())))
                    return None
                except Stopped as stopped:
                    stop = stopped
        return stop

    def _rows(self, signature: BatchSignature) -> tuple[list[Row], list[Row]]:
        """The values that the labels hold, and those that the network was trained on."""
        rows = rows_for(self._feed, signature)
        is_classes = are_classes(rows) and not self._are_values(signature, rows)
        return rows, self._goal.trained_rows(rows, signature) if is_classes else rows

    def _with_fitting_label(self, input_check: InputCheck, batch: Batch, signature: BatchSignature) -> BatchSignature:
        """Where a part raises on the label's size, note that fault and go on with a label of the output's size."""
        sized = signature.with_label_on_output()
        if any(isinstance(step, Invertd) for step in self._post.steps["post_pred"]):
            return sized  # ``Inversion`` compares the sizes
        if sized == signature or self._metric is None:
            return signature
        _, trained = self._rows(signature)
        if (stop := self._stop(signature, trained)) is None:
            return signature
        is_known = any(fault.remedy in ("resize", "label size") for fault in self.followed.of_kind(PartRaises))
        if not is_known and self._stop(sized, trained) is None:
            fault = PartRaises(part=stop.part, position=stop.position, error=stop.error, given=stop.given)
            remedy, cases = batch.size_remedy(signature.main.shape), input_check.cases_with_label_apart()
            self.followed.add(replace(fault, remedy=remedy, cases=cases))
        return sized

    def _scores(self, signature: BatchSignature, cases: tuple[int, ...] | None) -> bool:
        """Run the post-processing and the metric, and say whether they ran.

        Only the first kind of batch, which has no ``cases``, is judged beyond whether it raises.
        """
        steps, feed = self._post.steps, self._feed
        if not steps["post_pred"] and not steps["post_label"] and self._metric is None:
            return False
        if feed.label is None and not signature.space(signature.main.shape):
            signature = signature._replace(label=signature.label[:1])
        if cases is None and (regions := self._regions(signature)):
            self._goal, self.followed.converts_label = self._goal._replace(wanted=regions), True
        rows, trained = self._rows(signature)
        if stop := self._stop(signature, trained):
            fault = PartRaises(part=stop.part, position=stop.position, error=stop.error, given=stop.given)
            self.followed.add(replace(fault, cases=cases or (), remedy=self._remedy(signature, trained)))
        elif cases is None:
            self.followed.add(*self._on_own_classes(signature, rows, trained), *self._behaviour(signature, trained))
        return stop is None

    def _regions(self, signature: BatchSignature) -> dict[Row, Row] | None:
        """The channels of each class, where post-processing converts the label as the pipeline of training does."""
        trained = set(self._trained.feed.labels.rows)
        has_regions = any(len(row) == signature.channels and sum(row) != 1 for row in trained)
        if not (has_regions and signature.is_matched and signature.label_channels == 1 < signature.channels):
            return None
        rows = rows_for(self._feed, signature)
        synthetic = SyntheticBatch(next(signature.ladder()), rows)
        try:
            label = self._post(self._infer(synthetic, synthetic.noise()), synthetic.label).labels[0]
        except Stopped:
            return None
        index = synthetic.index[0]
        if not isinstance(label, torch.Tensor) or label.shape != (signature.channels, *index.shape):
            return None
        made = label.reshape(signature.channels, -1).T.float().tolist()
        regions = {rows[number]: tuple(row) for number, row in zip(index.flatten().tolist(), made)}
        converted = set(regions.values())  # either split may lack a class
        return regions if converted <= trained or trained <= converted else None

    def _remedy(self, signature: BatchSignature, rows: list[Row]) -> Remedy | None:
        """The remedy for an axis that the label or the output lacks."""
        batch, *others = signature.label
        if signature.label_lacks_channel and not self._stop(signature._replace(label=(batch, 1, *others)), rows):
            return "channel axis"
        return "batch" if batch == 1 and signature.main.shape[:1] != (1,) else None

    def _on_own_classes(
        self, signature: BatchSignature, rows: list[Row], trained: list[Row]
    ) -> Iterator[TrainingFault]:
        """The faults that validation's own classes bring about.

        Validation may hold classes that the network does not know, or lack some that a metric over scans needs.
        """
        feed, lost = self._feed, [row for row in rows if row not in trained]
        if any(isinstance(fault, ClassWithoutOutput) for fault in self._trained.faults):
            return
        if lost and (stop := self._stop(signature, [*trained, *lost])):
            classes = tuple(row[0] for row in lost)
            yield ClassWithoutOutput(
                part=stop.part,
                position=stop.position,
                severity="error",
                classes=classes,
                channels=signature.channels,
                error=stop.error,
                cases=feed.holding(classes),
            )
        elif lost and not self._post.steps["post_label"] and not set(lost) <= set(self._trained.feed.labels.rows):
            yield from unmatched_classes(feed, signature)
        elif (
            self._metric is not None
            and feed.labels.complete
            and not signature.space(signature.label)
            and rows != trained
        ):
            if stop := self._stop(signature, rows):
                yield PartRaises(part=stop.part, position=stop.position, error=stop.error, given=stop.given)
            elif isnan(self._scoring(signature, rows).right_score).all():
                yield WrongScore(part="metric", why="undefined")

    def _behaviour(self, signature: BatchSignature, rows: list[Row]) -> Iterator[TrainingFault]:
        if not signature.is_matched:
            yield NotFollowed(part="post_pred", why="behaviour")
            return
        fault, scoring, is_local = None, None, False
        for rung in signature.ladder():  # a step may remove what is small, so a fault must hold on a larger label too
            if scoring is None or prod(rung.main.shape) <= MOST_SCORED:
                with suppress(Stopped):
                    trying = self._scoring(rung, rows)
                    found = trying.fault(self._goal.is_exclusive)
                    is_local |= (scoring is not None and not found) or trying.looks_at_neighbours
                    fault, scoring = found, trying
                    if not fault:
                        break
        if scoring is None:
            yield NotFollowed(part="post_pred", why="behaviour")
            return
        self._note_shapes(signature, scoring)
        if fault and not (is_local and getattr(fault, "why", "") == "not best" and not getattr(fault, "remedy", None)):
            yield fault
        else:
            fault = None
        if is_local and (fault is None or fault.severity == "note"):
            yield from scoring.on_real_labels(self._feed)
        if self._loading.run is not None:
            stages, tracing = scoring.hesitant.stages, self._loading.step_tracing
            inversion = Inversion(self._loading.run, self._post, signature.channels, stages, tracing)
            yield from inversion.faults(self._metric is not None)
            self.followed.meets_label = inversion.meets_label and self.followed.cases is not self._trained.cases
        elif any(isinstance(step, Invertd) for step in self._post.steps["post_pred"]):
            yield NotFollowed(part="post_pred", why="inversion")

    def _note_shapes(self, signature: BatchSignature, scoring: Scoring) -> None:
        space, small = signature.space(signature.main.shape), scoring.synthetic.index.shape[1:]

        def true(name: str, value: object) -> dict[str, Sizes]:
            if not (tensors := tensors_in(value)):
                return {}
            shape = tuple(tensors[0].shape)
            return {name: (*shape[: -len(space)], *space) if space and shape[-len(space) :] == small else shape}

        shapes = self.followed.shapes
        for position, stage in enumerate(scoring.right.stages):
            shapes["post_pred", position] = true("pred", stage)
        for position in range(len(self._post.steps["post_label"])):
            shapes["post_label", position] = true("label", scoring.right.labels)
        if self._metric is not None:
            shapes["metric", 0] = true("pred", scoring.right.predictions) | true("label", scoring.right.labels)
