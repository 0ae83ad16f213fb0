"""Whether a column's files hold what the column is for: classes in a label, and none in an image."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator, Sequence
from contextlib import suppress
from itertools import filterfalse, islice
from typing import Literal, NamedTuple

from voxlint.analysis.listing.columns import Column, columns_of
from voxlint.analysis.listing.suspects import (
    MASK_SIZE,
    SWAPPED_SIZE,
    by_summary,
    first_ratio,
    named_as_masks,
    outsized,
    seems_a_mask,
)
from voxlint.analysis.roles import is_soft, makes_classes
from voxlint.analysis.run import Run
from voxlint.model.header import Unreadable
from voxlint.model.history import UserCode
from voxlint.model.value import Value
from voxlint.readers.profiles import FEW_CLASSES, Profile, profile_of

Content = Literal["classes", "scan"]

MOST_READ = 4  # suspects in a column


class Misfiled(NamedTuple):
    """Cases whose file stands in a column that is meant for another kind."""

    how: Literal["swapped", "mask as image", "label as input", "scan as label", "image as label"]
    image: Column | None
    label: Column | None
    cases: list[int]


class Contents:
    """Tells whether files hold classes or a scan, reading each at most once."""

    def __init__(self, run: Run) -> None:
        self._run, self._profiles = run, dict[str, Profile | None]()

    def of(self, column: Column, case: int) -> Content | None:
        """What a case's file holds. ``None`` where that cannot be told, as of a blank file or a blurred mask."""
        profile = self._profile(column, case)
        return profile and _content(profile)

    def is_soft(self, column: Column, case: int) -> bool:
        profile = self._profile(column, case)
        return profile is not None and is_soft(profile)

    def _profile(self, column: Column, case: int) -> Profile | None:
        file, source = column.files[case], column.value.source
        if file not in self._profiles:
            looks = self._run.examiner.sampled.taken(column.key)
            self._profiles[file] = next((look.profile for look in looks if str(look.source.given) == file), None)
            if self._profiles[file] is None and source and source.reader:
                with suppress(Unreadable):
                    self._profiles[file] = profile_of(source.reader.voxels(file))
        return self._profiles[file]

    def confirmed(self, column: Column, suspects: Sequence[int], content: Content) -> list[int]:
        """The suspects that hold ``content``. A few speak for the rest, unless one of them is cleared."""
        found, is_cleared = [], False
        for case in suspects[:MOST_READ]:
            if (held := self.of(column, case)) == content:
                found.append(case)
            elif held is not None and not found and len(suspects) == len(column.files):
                return []
            is_cleared = is_cleared or held not in (content, None)
        return found if is_cleared or len(found) < 2 else [*found, *suspects[MOST_READ:]]

    def others_hold(self, column: Column, odd: Collection[int], content: Content) -> bool:
        others = islice(filterfalse(set(odd).__contains__, column.files), MOST_READ)
        return any(self.of(column, case) == content for case in others)


def _content(profile: Profile) -> Content | None:
    if profile.is_blank or profile.is_blurred:
        return None
    if profile.is_label:
        return "classes"
    return None if profile.classes and len(profile.classes) <= FEW_CLASSES else "scan"


def misfiled_in(run: Run) -> list[Misfiled]:
    columns, contents = run.once(columns_of), Contents(run)
    images = [column for column in columns if not column.is_label]
    labels = [column for column in columns if column.is_label]
    found = [each for label in labels for image in images for each in _listed_twice(run, contents, image, label)]
    told = {case for each in found for case in each.cases}
    label = next((label for label in labels if run.roles.is_target(label.key)), next(iter(labels), None))
    masks = {image: _masks_in(run, contents, image, label, told) for image in images}
    for label in labels:
        swapped = next((image for image in images if masks[image]), next(iter(images), None))
        scans = _scans_in(run, contents, label, swapped, masks.get(swapped, []), told)  # type: ignore[arg-type]
        if swapped and (both := set(scans).intersection(masks[swapped])):
            found.append(Misfiled("swapped", swapped, label, [case for case in scans if case in both]))
            scans, masks[swapped] = ([case for case in cases if case not in both] for cases in (scans, masks[swapped]))
        if scans:
            found.append(Misfiled("scan as label", None, label, scans))
    odd = {image: cases for image, cases in masks.items() if cases and contents.others_hold(image, cases, "scan")}
    return found + [Misfiled("mask as image", image, None, cases) for image, cases in odd.items()]


def scans_in_memory(run: Run) -> Iterator[tuple[Hashable, list[int]]]:
    """The keys that are taken for classes, and whose arrays in the samples hold none."""
    for key, value in run.loaded.items():
        is_array = value.is_image and value.source and value.source.header.format == "memory"
        if is_array and run.roles.use_as_classes(key) and not _is_derived(run, value):
            look = run.examiner.sampled.typical(key, label=True)
            if look and _content(look.profile) == "scan" and not is_soft(look.profile):
                yield key, [case for case in run.order if key in run.cases[case].inputs]


def _listed_twice(run: Run, contents: Contents, image: Column, label: Column) -> Iterator[Misfiled]:
    """The cases that list one file both as an input and as the label."""
    cases = [case for case, file in label.files.items() if image.files.get(case) == file]
    if not cases or _is_derived(run, label.value):
        return
    is_channel = image.channel is not None or _has_other_images(run, image)
    is_helper = not run.roles.is_target(label.key) and any(map(run.roles.is_target, run.samples[cases[0]]))
    may_be_mask = label.headers[cases[0]].dtype in ("uint8", "bool") or cases[0] in named_as_masks(label)
    is_doubted = is_channel or _takes_classes(run, label) or (may_be_mask and run.roles.is_plain_image(image.key))
    if len(cases) == len(label.files) and (is_helper or not is_doubted):
        return  # a mask that guides, or an image that is its own target
    if contents.of(label, cases[0]) == "classes":
        yield Misfiled("label as input", image, label, cases)
    elif len(cases) < len(label.files) or _takes_classes(run, label):
        yield Misfiled("image as label", image, label, cases)


def _has_other_images(run: Run, image: Column) -> bool:
    return any(column is not image and not column.is_label for column in run.once(columns_of))


def _takes_classes(run: Run, label: Column) -> bool:
    """Whether the label must hold classes: a step treats it so, or its name, such as ``seg``, can mean nothing else."""
    return run.roles.use_as_classes(label.key) is not None or not run.roles.is_target(label.key)


def _is_derived(run: Run, label: Value) -> bool:
    """Whether the pipeline may make the classes itself, as a threshold does."""
    return any(isinstance(op, UserCode) or makes_classes(run.examiner.plan, op) for op in label.history.ops())


def _masks_in(run: Run, contents: Contents, image: Column, label: Column | None, told: set[int]) -> list[int]:
    if not run.roles.is_plain_image(image.key):
        return []
    suspects = named_as_masks(image) | by_summary(run, image, few=True)
    if label is not None:
        suspects.update(outsized(label, image))
        if image.channel is None and not suspects and first_ratio(label, image) > SWAPPED_SIZE:
            suspects.update(image.files)
    if not suspects or (len(suspects) == len(image.files) and label is None):
        return []
    return contents.confirmed(image, [case for case in image.files if case in suspects and case not in told], "classes")


def _scans_in(
    run: Run, contents: Contents, label: Column, image: Column | None, masks: Sequence[int], told: set[int]
) -> list[int]:
    """The cases whose label file holds a scan. ``masks`` are the cases whose image holds classes."""
    suspects = {*masks, *by_summary(run, label, few=False)}
    takes_classes = _takes_classes(run, label) and not _is_derived(run, label.value)
    if image is not None:
        suspects.update(outsized(label, image))
        if takes_classes and not suspects and first_ratio(label, image) > MASK_SIZE and not seems_a_mask(label):
            suspects.update(label.files)
    if not suspects or (len(suspects) == len(label.files) and not (takes_classes or masks)):
        return []
    scans = contents.confirmed(label, [case for case in label.files if case in suspects and case not in told], "scan")
    if not scans or masks:
        return scans
    is_wrong = takes_classes and not contents.is_soft(label, scans[0])
    return scans if is_wrong or contents.others_hold(label, scans, "classes") else []
