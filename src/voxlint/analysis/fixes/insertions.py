"""Edits that add a step: a channel axis, a pad before a crop, or one grid for two files."""

from __future__ import annotations

from collections.abc import Collection, Hashable

from voxlint.analysis.fixes.keys import leniency, overriding
from voxlint.analysis.geometry.placement import are_twins, header_is_blank, is_blank, swapped_axes
from voxlint.analysis.run import Run
from voxlint.engine.plan import PlanStep
from voxlint.engine.state import State
from voxlint.engine.traits import Trait
from voxlint.model.edits import CopyAffine, Edit, Insert, worded
from voxlint.model.header import Header
from voxlint.model.value import UNKNOWN
from voxlint.rules.random_crop import index_keys


def adding_channels(run: Run, case: int, keys: Collection[Hashable]) -> list[Edit]:
    """Edits that add a channel axis to these keys, and to others that are loaded with them and moved without one."""
    moved = {key for step in run.steps if step.spatial for key in step.keys}
    moved -= {key for step in run.steps if step.has(Trait.PUTS_CHANNEL_FIRST) for key in step.keys}
    edits: list[Edit] = []
    for index, state in sorted(run.trace(case).context.visits.items()):
        bare = {key for key in moved if (value := state.values.get(key, UNKNOWN)).is_image and value.channel != 0}
        by_axis: dict[int | None, list[Hashable]] = {}  # the axis that has to be stated, as for a .npy file
        for key in run.steps[index].keys if run.steps[index].has(Trait.LOADS) else ():
            if key in keys or key in bare:
                value = state.values.get(key, UNKNOWN)
                by_axis.setdefault(value.channel if value.original_channel_dim is None else None, []).append(key)
        for axis, own in by_axis.items():
            stated = () if axis is None else (("channel_dim", axis),)
            edits.append(Insert(index, True, "EnsureChannelFirstd", tuple(own), (), stated + leniency(run, own)))
    return edits


def padding_for(run: Run, case: int, crop: PlanStep, size: tuple[int | None, ...]) -> list[Edit]:
    """Edits that pad all that the crop cuts or looks at.

    The pad comes before indices are taken and before one-hot encoding.
    """
    state = run.trace(case).context.visits.get(crop.index)
    if state is None or state.previous is None or not size:
        return []
    indices = {key for key in index_keys(crop) if key in state.previous.values}
    readers, first = [crop], state
    for earlier in state.previous.trail():
        if earlier.step is None or earlier.previous is None or run.steps[earlier.step].spatial:
            break
        step, made = run.steps[earlier.step], indices - earlier.previous.values.keys()
        if made or any(step.argument("to_onehot", key) for key in crop.keys):
            first, indices = earlier, indices - made
        if made:
            readers.append(step)
    if indices:  # a pad would leave them pointing elsewhere
        return []
    assert first.step is not None and first.previous is not None
    guides = (step.option(name) for step in readers for name in ("label_key", "image_key", "w_key"))
    named = dict.fromkeys([*(key for step in readers for key in step.keys), *guides])
    lacking = [key for key in crop.keys if key not in state.previous.values and leniency(run, [key])]
    keys = tuple(key for key in named if key in first.previous.values or key in lacking)
    sizes = tuple(int(n) if n and n > 0 else -1 for n in size)
    patch = sizes if len(sizes) > 1 else sizes[0]
    return [Insert(first.step, False, "SpatialPadd", keys, (patch,), leniency(run, keys))]


def onto_one_grid(run: Run, case: int, key: Hashable, other: Hashable) -> tuple[str, list[Edit]]:
    """The fix for two files on different grids. Which header is right is plain only where one is blank."""
    state = _once_loaded(run, case, key, other)
    mine, theirs = (state.values[name].source for name in (key, other)) if state else (None, None)
    is_label = run.role(key, case) == "label"
    if mine and theirs and (order := swapped_axes(theirs, mine)):
        affine = f", and with the affine of '{other}'" if mine.header.located else ""
        return (
            f"save '{key}' again with its axes in the order of '{other}', as array.transpose{order} has them{affine}",
            [],
        )
    if state is None or mine is None or theirs is None or not (mine.header.located and theirs.header.located):
        mode = ", with mode 'nearest-exact' for the label" if is_label else ""
        return f"if '{key}' and '{other}' show one view, resize both to one size after loading{mode}", []
    lenient = leniency(run, [key])
    if state.step is not None and lacks_its_affine(run, case, key, other):
        headers = (
            [case.inputs[name].header for name in (mine.key, theirs.key) if name in case.inputs] for case in run.cases
        )
        if not all(_may_copy(*pair) for pair in headers if len(pair) == 2):  # others have grids of their own
            saving = "nib.save(nib.Nifti1Image(np.asarray(blank.dataobj), sound.affine), path)"
            return f"where the affine of '{key}' is the identity, save it again with that of '{other}': {saving}", []
        edits: list[Edit] = [CopyAffine(state.step, key, other, bool(lenient))]
        return f"'{key}' was saved without its affine; to copy that of '{other}', {worded(edits)}", edits
    if are_twins(run.roles, theirs, mine) or are_twins(run.roles, mine, theirs):  # resampling would misplace it
        return f"they have one size, so if the header of '{other}' is right, save '{key}' again with that affine", []
    modes = (("mode", "nearest"), ("padding_mode", "zeros")) if is_label else ()
    step = run.steps[state.step or 0] if run.steps else None
    edits = [Insert(state.step or 0, state.step is not None, "ResampleToMatchd", (key,), (other,), modes + lenient)]
    if step and is_label and run.examiner.plan.lazy:
        edits += overriding(run, step, [key], zeros=True)
    return f"if both headers are right, {worded(edits)}; if not, save the file again with the right affine", []


def lacks_its_affine(run: Run, case: int, key: Hashable, other: Hashable) -> bool:
    """Whether the file of ``key`` was saved voxel for voxel with that of ``other``, but without its geometry."""
    state = _once_loaded(run, case, key, other)
    mine, theirs = (state.values[name].source for name in (key, other)) if state else (None, None)
    if mine is None or theirs is None or not (mine.header.located and theirs.header.located):
        return False
    return header_is_blank(run.roles, theirs, mine)


def _once_loaded(run: Run, case: int, *keys: Hashable) -> State | None:
    """The first state in which all are images with their channels first."""
    for state in reversed(list(run.trace(case).ends[0].trail())):
        if all((value := state.values.get(key, UNKNOWN)).is_image and value.channel == 0 for key in keys):
            return state
    return None


def _may_copy(mine: Header | None, theirs: Header | None) -> bool:
    if mine is None or theirs is None:
        return True
    agrees = all(abs(a - b) < 1e-3 for a, b in zip(mine.affine, theirs.affine))
    return agrees or (is_blank(mine.affine) and mine.shape[:3] == theirs.shape[:3])
