"""Picks the scores out of what a program prints or logs."""

from __future__ import annotations

import io
import logging
import os
import re
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from voxlint.model.privacy import private
from voxlint.model.wording import inert
from voxlint.runtime.patches import Patches
from voxlint.source.running.origins import own_location

# "overlap" is 1, or 100, for a perfect answer, and "error" is 0. Of a "score" the name does not tell.
Kind = Literal["overlap", "error", "score", "loss"]
_KINDS: dict[Kind, str] = {
    "error": r"(hausdorff|hd|distance|a?ssd|asd|mae|r?mse)\d*",
    "overlap": (
        r"(m|mean|avg|val|test)?(dice|dsc|iou|jaccard|acc|accuracy|(roc)?auc|auroc|f1|precision|recall|sensitivity"
        r"|specificity|kappa|nsd|ssim)(s|score|metric)?\d*"
    ),
    "score": r"metric|score|psnr",
}
# Words of numbers that need not be ideal for a perfect answer, or need not follow from the latest pass alone.
_NO_SCORE = (
    r"best|max|min|top|prev(ious)?|last|std|sd|dev|var|median|ema|moving|running|smoothed|weight|lambda"
    r"|threshold|lr|time|sum|total|delta|diff|gain|improve\w*|(in|de)creased|from|ce|bce|focal|ci"
)
_NUMBER = re.compile(r"(?<![\w.@])(?:(?:\w+\.)?\w+\(|\[)*(-?\d+\.\d*(?:e[-+]?\d+)?|nan)(?![\w.]*\w)", re.IGNORECASE)
_NAME = re.compile(r"([^\W\d][\w /.()@%'\"-]*?)['\"]?\s*(?:[:=]|\bis|\bof)?\s*$")
PROGRESS_SECONDS, _CLEAR_LINE = 0.2, "\r\x1b[K"
_LOGGERS = (
    "torch.utils.tensorboard.writer:SummaryWriter.add_scalar",
    "tensorboardX.writer:SummaryWriter.add_scalar",
    "mlflow:log_metric",
    "mlflow:log_metrics",
    "wandb.sdk.wandb_run:Run.log",
    "accelerate.accelerator:Accelerator.log",
)


class Score(NamedTuple):
    name: str
    value: float
    shown: str  # the number as the program wrote it
    kind: Kind
    is_of_training: bool
    location: str = ""
    is_mean: bool = False  # a framework has averaged it over the batches that ran

    @property
    def quoted(self) -> str:
        """A shared report has only the number, since the words may name a case."""
        return private(f'"{self.name} {self.shown}"', self.shown)


def scores_in(line: str) -> Iterator[Score]:
    """Each number that follows the name of a score or of a loss."""
    start, says_training = 0, bool(re.search(r"(?i)train", line)) and not re.search(r"(?i)val|test", line)
    for number in _NUMBER.finditer(line):
        before, start = line[start : number.start()], number.end()
        before = re.split(r"[,;|\t]| - |--|\d/\d+|[:=]\s*\d+\b", before.rstrip(" ,"))[-1]
        if (name := _NAME.search(before[-80:])) and (kind := _kind(name[1])):
            own = re.sub(r"(?i)^.*\b(epoch|step|iter\w*|fold)\W*\d+\W*", "", name[1])
            yield Score(own, float(number[1]), number[1], kind, says_training or "train" in own.lower())


def _kind(name: str) -> Kind | None:
    words = re.findall(r"[a-z]+\d*", re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name).lower())
    if any(re.fullmatch(r"\w*loss(es)?", word) for word in words):
        return "loss"
    if any(re.fullmatch(_NO_SCORE, word) for word in words):
        return None
    return next((kind for kind, known in _KINDS.items() if any(re.fullmatch(known, word) for word in words)), None)


class Listener:
    """Tells ``hear`` of each score. What the program prints is passed on until ``is_muted`` is set."""

    def __init__(self, patches: Patches, hear: Callable[[Score], None]) -> None:
        self._hear, self.is_muted, self._shown_at = hear, False, 0.0
        for name in ("stdout", "stderr"):
            patches.set(sys, name, _Stream(self))
        patches.around(logging.Logger, "handle", self._log)
        for target in _LOGGERS:
            patches.around_import(target, self._track)

    def show_progress(self, text: Callable[[], str]) -> None:
        """On one line of a terminal, in the place of the program's output."""
        if self.is_muted and time.monotonic() > self._shown_at + PROGRESS_SECONDS and os.isatty(2):
            self._shown_at = time.monotonic()
            os.write(2, f"{_CLEAR_LINE}{inert(text())[:79]}".encode(errors="replace"))

    def close(self) -> None:
        if self._shown_at:
            os.write(2, _CLEAR_LINE.encode())

    def read(self, line: str) -> None:
        for score in scores_in(re.sub(r"\x1b\[[\d;]*\w", "", line[:2000])):
            self._hear(score._replace(location=own_location()))

    def read_values(self, values: Mapping[Any, Any], are_means: bool = False) -> None:
        for name, value in values.items():
            with suppress(TypeError, ValueError, RuntimeError):
                if (kind := _kind(str(name))) and not isinstance(value, str):
                    number, is_of_training = float(value), "train" in str(name).lower()
                    self._hear(
                        Score(str(name), number, f"{number:.4f}", kind, is_of_training, own_location(), are_means)
                    )

    def _log(self, original: Callable[..., None], logger: logging.Logger, record: logging.LogRecord) -> None:
        with suppress(TypeError, ValueError, KeyError):  # logging reports these itself
            self.read(record.getMessage())
        original(logger, record)

    def _track(self, original: Callable[..., object], *args: object, **kwargs: object) -> object:
        given = [*args, *kwargs.values()]
        for argument, following in zip(given, [*given[1:], None]):
            if isinstance(argument, Mapping | str):
                self.read_values(argument if isinstance(argument, Mapping) else {argument: following})
                break
        return original(*args, **kwargs)


class _Stream(io.TextIOWrapper):
    """Takes the place of stdout or stderr."""

    def __init__(self, listener: Listener) -> None:
        super().__init__(open(2, "wb", 0, closefd=False), "utf-8", "replace", write_through=True)  # noqa: SIM115
        self._listener, self._unfinished = listener, ""

    def write(self, text: str) -> int:
        if not isinstance(text, str):
            return super().write(text)
        *lines, self._unfinished = re.split(r"[\r\n]", self._unfinished[-2000:] + text)
        for line in lines:
            self._listener.read(line)
        return len(text) if self._listener.is_muted else super().write(text)
