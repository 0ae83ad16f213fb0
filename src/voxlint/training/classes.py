"""Compares the classes that the labels hold with the channels of the network's output."""

from __future__ import annotations

from collections.abc import Iterator

from voxlint.training.answers import BatchSignature, are_classes, strays
from voxlint.training.faults import ClassWithoutOutput, OutputWithoutClass
from voxlint.training.feed import Feed, Row

IGNORED_CLASSES = (255.0, -1.0, -100.0)  # by custom, where no loss says so


def rows_for(feed: Feed, signature: BatchSignature) -> list[Row]:
    """What the labels hold or, where that is not known, what would suit the output."""
    known = [row for row in feed.labels.rows if len(row) == signature.label_channels]
    return known or signature.likely_rows()


def unmatched_classes(feed: Feed, signature: BatchSignature) -> Iterator[ClassWithoutOutput]:
    """The classes without an output, where no loss can say what it makes of them.

    A single channel may stand for a number, or for any class.
    """
    beyond = strays(list(feed.labels.rows), signature.channels)
    lost = tuple(row[0] for row in beyond if row[0] not in IGNORED_CLASSES)
    if lost and signature.is_matched and signature.channels > 1:
        yield ClassWithoutOutput(part="network", classes=lost, channels=signature.channels, cases=feed.holding(lost))


def unused_outputs(feed: Feed, signature: BatchSignature) -> Iterator[OutputWithoutClass]:
    """The channels whose class no label holds, where all labels were read."""
    rows = list(feed.labels.rows)
    is_index = signature.label_channels == 1 < signature.channels and are_classes(rows)
    if feed.labels.complete and is_index and rows and not strays(rows, signature.channels):
        unused = tuple(channel for channel in range(signature.channels) if (channel,) not in rows)
        if unused:
            yield OutputWithoutClass(part="network", unused=unused)
