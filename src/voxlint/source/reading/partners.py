"""Pairs a pipeline for inference with the training pipeline that stands in another file."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath

from voxlint.data.datalist import Purpose, purpose_of
from voxlint.model.names import BY_NAME
from voxlint.source.reading.pipelines import SourcePipeline, calls_in
from voxlint.source.reading.recipes import fingerprint


def with_partners(pipelines: Sequence[SourcePipeline]) -> list[SourcePipeline]:
    """A script that evaluates is paired with the one that trains, if there is just one in its folder.

    A notebook stands for itself, and a pipeline that loads only some of the images feeds another network.
    """
    trainers = [each for each in pipelines if _purpose(each) == "training" and _file(each).suffix != ".ipynb"]
    training_files = set(map(_file, trainers))

    def partner(pipeline: SourcePipeline) -> SourcePipeline | None:
        file = _file(pipeline)
        if _purpose(pipeline) not in ("validation", "inference") or file in training_files or file.suffix == ".ipynb":
            return None
        near = [each for each in trainers if _file(each).is_relative_to(file.parent)]
        if len(set(map(_file, near))) != 1:
            return None
        steps = _steps(pipeline)
        near = [each for each in near if not set() < _images(pipeline) < _images(each)]
        return max(near, key=lambda each: len(steps & _steps(each)), default=None)

    return [each if each.training else replace(each, training=partner(each)) for each in pipelines]


def _file(pipeline: SourcePipeline) -> PurePath:
    return PurePath(pipeline.place.location.rpartition(":")[0])


def _purpose(pipeline: SourcePipeline) -> Purpose | None:
    """By the names around it, or else by that of its file."""
    if "post" in pipeline.name:
        return None
    return pipeline.purpose or purpose_of(_file(pipeline).stem)


def _images(pipeline: SourcePipeline) -> set[str]:
    given = (call.argument(0, "keys") for call in calls_in(pipeline.recipe) if call.kind.startswith("LoadImage"))
    keys = (key for each in given for key in (each if isinstance(each, list | tuple) else [each]))
    return {key for key in keys if isinstance(key, str) and BY_NAME.stated(key) == "image"}


def _steps(pipeline: SourcePipeline) -> set[str]:
    return set(map(fingerprint, calls_in(pipeline.recipe)))
