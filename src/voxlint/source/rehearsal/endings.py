"""Tells why a rehearsed program has stopped, and whether that is its own fault."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from traceback import walk_tb
from types import SimpleNamespace
from typing import NamedTuple

from monai.transforms import AsDiscrete, Compose, MapTransform, Transform

from voxlint.checks import internal_error, misplaced_prediction, program_raises, unloaded_checkpoint
from voxlint.model.finding import Finding, Gap
from voxlint.runtime.errors import error_text, is_own_fault, public_error_text, root_cause
from voxlint.source.rehearsal.checkpoints import renaming
from voxlint.source.rehearsal.offline import is_for_want_of_network
from voxlint.source.rehearsal.rehearsal import Rehearsal
from voxlint.source.rehearsal.verdict import Verdict
from voxlint.source.running.crashes import removed_name
from voxlint.source.running.launch import Cuts
from voxlint.source.running.limits import DiskLimits
from voxlint.source.running.origins import own_frames

_OF_A_GPU = re.compile(r"(?i)cuda|\bgpus?\b|nvidia|nccl|cupy|apex")
# What torch says of an operation that only a GPU has, and of a tensor that a network has kept from its run on meta.
_OF_THE_CPU = re.compile(r"not implemented for '(Half|BFloat16)'|'CPU' backend|[Mm]eta tensor|device meta")
_OF_A_LAUNCHER = re.compile(
    r"\b((LOCAL_)?RANK|WORLD_SIZE|MASTER_ADDR|SLURM_\w+)\b|process group|not been used in the graph"
)
# What a wrong count or a made-up value raises.
_OF_VALUES = (ValueError, IndexError, ArithmeticError, AssertionError, SystemExit, StopIteration)
_OF_SKIPPED_WORK = (FileNotFoundError, UnboundLocalError)


class Unparsed(Exception):
    def __init__(self, finding: Finding) -> None:
        self.finding = finding


class TimedOut(Exception):
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds


class Ending(NamedTuple):
    """How a program has ended."""

    text: str
    gaps: Sequence[Gap] = ()
    finding: Finding | None = None
    met_limit: bool = False  # of the private disk
    retry_with: Cuts | None = None


def ending_of(
    why: str | BaseException, name: str, location: str, rehearsal: Rehearsal, limits: DiskLimits, verdict: Verdict
) -> Ending:
    """``why`` is the reason for which the program was stopped at ``location``, or what it has raised there."""
    rest = f"what the program does from {location.rpartition('/')[2]} on"
    if isinstance(why, TimedOut):
        why = f"it has run for {why.seconds:g} s, which is the timeout"
    if isinstance(why, str):
        return Ending(f"stopped {name} at {location}, as {why}", [Gap(f"{rest}, as {why}")])
    if isinstance(why, Unparsed):
        return Ending(f"{name} does not parse", finding=why.finding)
    text, gap = public_error_text(why), Gap(f"{rest}, where it met {error_text(why)}")
    if rehearsal.latest_call and is_for_want_of_network(why):
        return Ending(f"{name} may need the network at {location}: {text}", [gap])
    if limits.explain(why):
        return Ending(f"{name} cannot go on during a check, at {location}: {text}", [gap], met_limit=True)
    if why is rehearsal.own_error or is_own_fault(why):
        return Ending(f"voxlint failed at {location}: {text}", finding=internal_error.finding(why, rest))
    if _wants_gpu(why):
        return Ending(f"{name} needs a GPU or a launcher at {location}: {text}", [gap])
    if isinstance(why, SystemExit) and verdict.is_empty:  # as for an argument that is missing
        return Ending(f"{name} exits at {location}: {text}")
    is_doubtful, retry_with = _doubt(why, rehearsal)
    if is_doubtful:
        gap = Gap(f"{gap}; the rehearsal's cuts or made-up answers may be the cause")
        return Ending(f"{name} stopped at {location}: {text}", [gap], retry_with=retry_with)
    finding = removed_name(why) or program_raises.finding(why, verdict.data_findings, _remedy(why, verdict))
    if (inverse := rehearsal.writes.inverses.failed) and inverse.error and root_cause(inverse.error) is root_cause(why):
        finding = misplaced_prediction.explained(finding, inverse.wording, verdict.way_back())
    if finding.code == program_raises.CODE and (step := _failing_transform(why)):
        finding = replace(finding, message=f"{finding.message}, in {step}")
    return Ending(f"{name} failed at {location}: {text}", [Gap(rest)], replace(finding, location=location))


def needs_real_weights(why: str | BaseException | None, rehearsal: Rehearsal) -> bool:
    """Whether a stand-in for a missing file was no fair one, so that the program is to be run again without it.

    It is fair where the program has taken it for weights, has not trained, and has not failed before its first answer.
    """
    missing = rehearsal.missing_weights
    has_failed = isinstance(why, Exception) and why is not rehearsal.certain_error and not rehearsal.latest_call
    return bool(missing.files) and (has_failed or bool(rehearsal.steps.count) or not missing.are_loaded)


def _wants_gpu(error: BaseException) -> bool:
    """Whether the program may have failed only because the CPU stands in for a GPU, and one process for several."""
    cause, text = root_cause(error), public_error_text(error)
    line = "".join(line.text for _, line in own_frames(error)[:1])
    if _OF_A_LAUNCHER.search(text) or (isinstance(cause, TypeError | AssertionError) and _OF_A_LAUNCHER.search(line)):
        return True
    if isinstance(cause, AttributeError):  # of a stand-in, or of a build of torch without CUDA
        return (isinstance(cause.obj, SimpleNamespace) and "cuda" in line) or "_cuda" in str(cause.name)
    if isinstance(cause, LookupError | NameError | TypeError) or "invalid literal" in text:
        return False
    if isinstance(cause, OSError):
        return bool(re.search(r"nvidia-smi|libcu", text))
    if isinstance(cause, AssertionError | SystemExit):  # whose own text may say nothing
        text += line
    return bool(_OF_A_GPU.search(text) or _OF_THE_CPU.search(text))


def _doubt(error: BaseException, rehearsal: Rehearsal) -> tuple[bool, Cuts | None]:
    """Whether the rehearsal may have brought the exception about, and the cuts with which a run would tell."""
    cause = root_cause(error)
    if error is rehearsal.certain_error:
        return False, None
    if rehearsal.is_in_light_step:
        return True, "no miniatures"
    if rehearsal.has_guessed and isinstance(cause, _OF_VALUES):
        return True, None
    is_of_counts = isinstance(cause, _OF_VALUES + _OF_SKIPPED_WORK) or "empty" in str(cause)
    batch = rehearsal.latest_batch
    is_on_real_batch = batch and batch.of and not batch.of.is_finished and batch.of.is_first
    if rehearsal.has_cut and is_of_counts and not (is_on_real_batch and type(cause) in (ValueError, AssertionError)):
        return True, "none"
    return False, None


def _remedy(error: BaseException, verdict: Verdict) -> str | None:
    """The fix, where the exception has a cause that voxlint knows."""
    cause = root_cause(error)
    if load := vars(cause).get("voxlint_load"):
        inner = [key for key in load.given if re.search("state|model|net|weights", key) and "." not in key]
        if inner and not set(load.own) & set(load.given):
            return f"the weights lie under the checkpoint's entry {inner[0]!r}; load that"
        return unloaded_checkpoint.fix_for(renaming(load.own, load.given))
    if isinstance(cause, KeyError) and (key := str(next(iter(cause.args), ""))):
        if key.endswith("_meta_dict"):
            entry = key.removesuffix("_meta_dict")
            return f"read batch[{entry!r}].meta; LoadImaged makes {key!r} only with image_only=False"
        if "." in key and (found := _keys_in_frames(cause)):
            return unloaded_checkpoint.fix_for(renaming([key], found))
    if "channel with length equal to one" in str(cause) and _passes_through(cause, AsDiscrete):
        return "AsDiscrete takes axis 0 for the channels; give it one case at a time, from decollate_batch"
    if "list indices must be" in str(cause) and verdict.has_list_items:
        return (
            "a crop with num_samples makes each item a list of patches; take one, as in item[0], or use MONAI's loader"
        )
    return None


def _failing_transform(error: BaseException) -> str:
    """The name of the innermost dictionary transform that the exception has passed, or else of any transform."""
    held = (frame.f_locals.get("self") for frame, _ in walk_tb(root_cause(error).__traceback__))
    steps = [each for each in held if isinstance(each, Transform) and not isinstance(each, Compose)]
    steps = [each for each in steps if isinstance(each, MapTransform)] or steps
    return type(steps[-1]).__name__ if steps else ""


def _passes_through(error: BaseException, kind: type) -> bool:
    return any(isinstance(frame.f_locals.get("self"), kind) for frame, _ in walk_tb(error.__traceback__))


def _keys_in_frames(error: BaseException) -> list[str]:
    """Those of the checkpoint in which a key was looked up, among the variables where that has failed."""
    *_, (frame, _) = walk_tb(error.__traceback__)
    held = [value for value in frame.f_locals.values() if isinstance(value, Mapping)]
    held += [value for mapping in held for value in mapping.values() if isinstance(value, Mapping)]
    return [key for mapping in held for key in mapping if isinstance(key, str) and "." in key]
