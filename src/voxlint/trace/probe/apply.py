"""Applies what was learnt of user code to one case. The number of studies is bounded, whatever the number of cases."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from copy import copy
from typing import Any

from voxlint.data.structure import AS_REVERSED, leaves
from voxlint.model.affine import IDENTITY
from voxlint.model.grid import AXES, CERTAIN, OFFSET, RIGID, WILD
from voxlint.model.size import UNSURE, Shape, Size, origin_of, show, span, typical
from voxlint.model.spec import Spec
from voxlint.model.value import ANY, UNKNOWN, Value
from voxlint.rules.registry import PROBED
from voxlint.trace.context import Context, Use
from voxlint.trace.intake import from_object
from voxlint.trace.probe.doubts import Classes, fails_on_real, known_classes, run_on_classes
from voxlint.trace.probe.on_real import probe_entries, probe_real, unsure
from voxlint.trace.probe.outputs import as_dictionary
from voxlint.trace.probe.sizes import Failed, Path, Variables
from voxlint.trace.probe.study import MOST_FORMS, Raised, Study, Written, gave_item, sizes_in
from voxlint.trace.stage import Outcome, known_numbers

MAX_VARIANTS = 8  # studies of one structure, for different paths, numbers or strings
MAX_STUDIES = 32

Values = Mapping[Hashable, Value]
Shapes = Mapping[Path, Shape]


class _Studies:
    """Those of one structure of input."""

    def __init__(self) -> None:
        self.by_content: list[tuple[Study, Hashable]] = []
        self.failure: Outcome | None = None


def probe(context: Context) -> None:
    step = context.step
    step.basis = "unknown" if step.basis == "unknown" else "probe"
    own_keys_only = type(step.transform).__name__ in PROBED and "TorchIO" not in step.name
    given = {key: context.read(key) for _, key in context.present()} if own_keys_only else context.values
    values = {key: value for key, value in given.items() if value.kind != "unknown"}
    incomplete = len(values) < len(given)
    if incomplete and (not values or (not own_keys_only and any(given.get(key) is UNKNOWN for key in step.keys))):
        return _lose(context, own_keys_only)
    variables = Variables(values)
    structure = tuple((key, _structure(value, variables.pattern.get(key))) for key, value in values.items())
    studies = step.remembered(structure, _Studies)
    known = studies.by_content[0] if studies.by_content else None
    if known and _is_run_on_each_case(context, known[0], values) and known[1] != _content(known[0], values):
        return probe_entries(context, known[0].stage.transform, {key: values[key] for key in known[0].reads})
    study, exact = _study(context, studies, values, own_keys_only)
    try:
        if study is None or any(values[key].dtype == "stand-in" or _is_spec(values[key]) for key in study.reads):
            raise Failed
        forms = [study, *study.other_forms]
        shapes = [form.sizes.predict(variables.sizes, step.index) for form in forms]
    except Failed:
        if incomplete and not own_keys_only:
            return _lose(context, own_keys_only)
        return probe_real(context, list(values), studies.failure)
    step.random = step.random or study.random
    classes = known_classes(context, study, values)
    if fails_on_real(context, study, classes):
        return None
    _note_limits(context, study, exact)
    context.patches += study.patches
    before, outcomes = context.values, []
    for form, predicted in zip(forms, shapes):
        context.values = before.copy()
        _apply(context, form, values, _counted(form, values, classes, predicted), exact)
        outcomes.append(made := context.values)
        for dtypes in form.other_dtypes:
            outcomes.append(
                {
                    **made,
                    **{key: made[key]._replace(dtype=dtype) for key, dtype in dtypes.items() if made[key].is_array},
                }
            )
    context.values, *context.forks = outcomes
    return None


def _note_limits(context: Context, study: Study, exact: bool) -> None:
    for reached, why in (
        (not exact, f"it was run on the files, strings and numbers of {MAX_VARIANTS} cases only"),
        (not study.complete, f"its draws give more sets of keys and types than the {MOST_FORMS} that were traced"),
        (study.draws_files, "it draws among files, and only one of them was traced"),
    ):
        if reached:
            context.note("not-analysed", "note", why=why)


def _counted(study: Study, values: Values, classes: Classes, shapes: Shapes) -> Shapes:
    """Sizes that count a label's classes are exact where those are known."""
    places = study.counted_places
    painted = run_on_classes(study, classes) if places and not any(values[key].grid.draws for key in classes) else None
    if painted is None or not gave_item(painted):
        return shapes
    found = sizes_in(painted.item, study.writes)
    return {
        path: tuple(found.get((path, axis), n) if (path, axis) in places else n for axis, n in enumerate(shape))
        for path, shape in shapes.items()
    }


def _is_run_on_each_case(context: Context, study: Study, values: Values) -> bool:
    """Code that needs no stand-in: it builds paths or encodes classes, or it loads files when all voxels are wanted."""
    real = all(
        known_numbers(values[key]) is not None if values[key].is_array else not _is_spec(values[key])
        for key in study.reads
    )
    return (
        real
        and bool(study.plain)
        and not study.draws_files
        and (not study.makes_images or context.voxels is not None)
        and not context.outlook.general
    )


def _is_spec(value: Value) -> bool:
    return isinstance(value.literal, Spec)


def _lose(context: Context, own_keys_only: bool) -> None:
    """Its input is unknown, for a reason that has been reported."""
    context.unseen_keys = context.unseen_keys or not own_keys_only
    for key in context.step.keys or list(context.values):
        if key in context.values:
            context.write(key, UNKNOWN)


def _structure(value: Value, pattern: Hashable) -> Any:
    if value.is_array:
        return (value.kind, value.dtype, value.channel, pattern, value.batched)
    return type(value.literal)


def _content(study: Study, values: Values) -> Hashable:
    """What the code may branch on beside shapes: the strings and numbers that it reads."""
    parts: list[Hashable] = []
    for key in study.reads:
        value = values[key]
        if not value.is_array:
            parts.append(leaves(value.literal) if isinstance(value.literal, Mapping) else repr(value.literal))
        elif (numbers := known_numbers(value)) is not None:
            parts.append(numbers.tobytes())
        elif study.needs_affine:
            parts.append(value.grid.affine[:3] + value.grid.affine[4:7] + value.grid.affine[8:11])
        if study.needs_name and value.source and value.source.reader:
            parts.append(str(value.source.given))
    return tuple(parts)


def _study(context: Context, studies: _Studies, values: Values, own_keys_only: bool) -> tuple[Study | None, bool]:
    """The study that fits these values, and whether it saw the very strings and numbers that they hold."""
    step = context.step
    for study, content in studies.by_content:
        if content == _content(study, values) and _covers(context, study, values):
            return study, True
    made = step.memo.get("studies", 0)
    if len(studies.by_content) >= MAX_VARIANTS or made >= MAX_STUDIES or (studies.failure and not studies.by_content):
        return (studies.by_content[0][0] if studies.by_content else None), False
    step.memo["studies"] = made + 1
    transform = step.transform
    if own_keys_only:
        transform = copy(transform)
        transform.allow_missing_keys = True
    try:
        study = _new_study(context, transform, values, own_keys_only)
    except Raised as raised:
        studies.failure = raised.outcome
        return None, False
    studies.by_content.append((study, _content(study, values)))
    return study, True


def _covers(context: Context, study: Study, values: Values) -> bool:
    """Code that caps or pads a size may have done nothing at the size that was studied."""
    try:
        return not study.resizes_others(study.sizes.predict(Variables(values).sizes, context.index), values)
    except Failed:
        return True


def _new_study(context: Context, transform: Any, values: Values, own_keys_only: bool) -> Study:
    try:
        return Study(context.step, transform, values, own_keys_only)
    except Raised as raised:
        is_last = context.step is context.plan.steps[-1] and not context.step.within
        if not (wrapped := is_last and as_dictionary(transform, values, raised.outcome)):
            raise
    return Study(context.step, wrapped, values, own_keys_only)


def _apply(context: Context, study: Study, values: Values, shapes: Shapes, exact: bool) -> None:
    context.reads += [key for key in study.reads if key not in context.reads]
    for key in study.removed:
        context.values.pop(key, None)
    # Sizes may come from numbers that the stand-ins did not have.
    guessed = any(
        v.is_array and not v.is_image and known_numbers(v) is None for v in map(values.__getitem__, study.reads)
    )
    for key, written in study.written.items():
        parent, shape = values[written.parent], shapes[key,]
        if (
            (guessed or not exact)
            and shape[1:] != parent.grid.size
            and sorted(shape, key=str) != sorted(parent.shape, key=str)
        ):
            shape = (
                shape[0],
                *(span(0, None, UNSURE, context.index, axis, typical(n)) for axis, n in enumerate(shape[1:])),
            )
        if parent.told == ANY and shape[1:] != parent.grid.size:
            context.give_up("it changes the axes of a file that was not shown", key)
            continue
        context.write(key, _made(context, key, parent, written, (_lead(study, values, parent, shape[0]), *shape[1:])))
        sources = [read for read in study.reads if values[read].is_image and values[read].grid.size == shape[1:]]
        if len(sources) > 1 and typical(shape[0]) == sum(values[read].usual_shape[0] for read in sources):
            for read in sources:  # a concatenation of its own
                context.uses.append(Use("concat", context.index, read, written.parent, context.before))
    from_files = any(values[key].is_file for key in study.reads)
    for key, held in study.plain.items():
        value = from_object(context, key, held, context.index)
        if value.is_image and from_files and (not exact or study.random or context.outlook.general):
            value = unsure(context, value)
        elif not from_files and value.source and any(values[read].is_array for read in study.reads):
            value = value._replace(source=None)  # computed from stand-ins, so its numbers mean nothing
        value = _sized(key, value, shapes) if not from_files else value
        if guessed and study.reads_images and value.is_array and value.lead is not None:  # such as boxes that are kept
            value = value._replace(lead=span(0, None, UNSURE, context.index, "rows", typical(value.lead) or 1))
        context.write(key, UNKNOWN if value.is_file and not exact else value)


def _lead(study: Study, values: Values, parent: Value, count: Size) -> Size:
    """Stand-ins have the typical number of channels, so an output with that many keeps the range."""
    leads = (value.lead for value in (parent, *map(values.__getitem__, study.reads)) if value.channel == 0)
    return next((lead for lead in leads if lead is not None and typical(lead) == count), count)


def _sized(key: Hashable, value: Value, shapes: Shapes) -> Value:
    """A table, list or dictionary that the code made from stand-ins, with the sizes that it has in this case."""
    if value.is_array:
        return value.shaped(shapes.get((key,), ()))._replace(batched=value.batched)
    seen = leaves(value.literal)
    sized = tuple(leaf._replace(shape=shapes.get((key, *leaf.path), leaf.shape)) for leaf in seen)
    return value if sized == seen else value._replace(batched=sized)


def _made(context: Context, key: Hashable, parent: Value, written: Written, shape: Shape) -> Value:
    move, grid, step = written.move, parent.grid, context.index
    old = tuple(map(typical, parent.spatial))
    affine = move.affine(old, [typical(n) for axis, n in enumerate(shape) if axis != move.channel])
    if move.scrambled:
        context.note("scrambled-axes", "warning", key, before=show(parent.shape), after=show(shape))
    elif affine is None and grid.place is not None and len(shape) > 2:
        context.note(
            "not-analysed", "note", key, why="where it puts the voxels could not be told, so alignment is not checked"
        )
    if written.sets_affine and affine == IDENTITY and not move.warp and shape[1:] == grid.size:
        donor = context.before.values.get(written.affine_from)
        believed = (
            {"affine": donor.grid.affine} if donor else {"affine": written.affine, "doubt": AXES, "stretch": WILD}
        )
        grid = grid._replace(stale=None, **believed)
    elif written.sets_affine:
        doubt, stretch = (
            (AXES, WILD)
            if move.warp or affine is None or origin_of(grid.size) or shape[1:] == grid.size
            else (OFFSET if written.op.random else CERTAIN, grid.stretch)
        )
        if move.stretched and stretch is RIGID:  # the scale is estimated from the sizes
            doubt, stretch = max(doubt, OFFSET), (0.5, 2.0)
        grid = grid.moved(shape[1:], affine, draw=move.warp) if affine else grid._replace(size=shape[1:], place=None)
        grid = grid._replace(doubt=max(doubt, grid.doubt), stretch=stretch, stale=None)
    else:
        grid = grid.displaced(shape[1:], affine, step, move.warp)
        if parent.kind == "meta" and not written.keeps_meta:
            grid = grid.without_affine(step)
    fields: dict[str, Any] = {
        "kind": written.kind,
        "dtype": written.dtype,
        "channel": move.channel,
        "batched": AS_REVERSED if written.reversed else (),
    }
    told = parent.told if written.keeps_meta or parent.told == ANY else written.told
    return parent._replace(lead=shape[0], grid=grid, history=parent.history.then(written.op), told=told, **fields)
