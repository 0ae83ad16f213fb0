"""Replays what was done to a label on its classes, to see whether they survive."""

from voxlint.analysis.values.labels.replay import Replay
from voxlint.analysis.values.labels.state import LIKELY_CLASSES, LabelState

__all__ = ["LIKELY_CLASSES", "LabelState", "Replay"]
