"""Finds the study of user code that fits one case. The number of studies is bounded, whatever the number of cases."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from copy import copy
from typing import Any

from voxlint.engine.aliases import identifies
from voxlint.engine.context import Context
from voxlint.engine.intake import from_object
from voxlint.engine.plan import PlanStep
from voxlint.engine.real import can_run
from voxlint.engine.stage import Callee, Outcome, Stage, known_numbers, needs_stand_in
from voxlint.model.observations import NotAnalysed
from voxlint.model.size import Shape, surely_differ
from voxlint.model.spec import Spec
from voxlint.model.value import UNKNOWN, Value
from voxlint.probe.experiment import FailsOnStandIns, differs, gave_item
from voxlint.probe.on_real import WITHHELD, Withheld, callee_of, learn_from, probe_entries, probe_real, real_outcome
from voxlint.probe.outputs import as_dictionary
from voxlint.probe.sizes import Failed, Variables
from voxlint.probe.study import MOST_FORMS, Study
from voxlint.probe.verification import Classes, fails_on_real, known_classes, run_on_classes
from voxlint.probe.writing import Shapes, Values, write_outputs
from voxlint.runtime.errors import SideEffect
from voxlint.runtime.structure import leaves

# Wrappers of foreign code. They are probed, like any class without a rule.
PROBED = (
    "Lambdad",
    "RandLambdad",
    "TorchVisiond",
    "RandTorchVisiond",
    "TorchIOd",
    "RandTorchIOd",
    "CuCIMd",
    "RandCuCIMd",
)
MAX_VARIANTS = 8  # studies of one structure, for different paths, numbers or strings
MAX_STUDIES = 32


class _Studies:
    """The studies of one step for one structure of input."""

    def __init__(self, beside_images: bool) -> None:
        self.beside_images = beside_images  # false where the code gets real names, and so no stand-ins
        self.by_content: list[tuple[Study, Hashable]] = []
        self.failure: Outcome | None = None


def acts_on_own_keys(step: PlanStep) -> bool:
    """Whether it is a wrapper that hands each of its keys, and nothing else, to foreign code."""
    return type(step.transform).__name__ in PROBED and "TorchIO" not in step.name


def probe(context: Context) -> None:
    """Trace a step that has no rule: by a study on stand-ins where one fits, and else by a run on the real case."""
    step = context.step
    context.bases.setdefault(step.index, "probe")
    own_keys_only = acts_on_own_keys(step)
    given = {key: context.read(key) for _, key in context.present()} if own_keys_only else context.values
    values: Values = {key: value for key, value in given.items() if value.kind != "unknown"}
    incomplete = len(values) < len(given)
    if incomplete and (not values or (not own_keys_only and any(given.get(key) is UNKNOWN for key in step.keys))):
        return _mark_unknown(context, own_keys_only)

    studies = _studies_of(context, values)
    values = _offered_values(context, studies, values, own_keys_only)
    if studies.by_content:
        first, content = studies.by_content[0]
        if _is_run_on_each_case(context, first, values) and content != _content(first, values):
            return probe_entries(context, first.seen.stage.callee, {key: values[key] for key in first.seen.reads})

    sizes = Variables(values).sizes
    study, exact = _study(context, studies, values, sizes, own_keys_only)
    if study and (shapes := _predicted_shapes(study, values, sizes, step.index)):
        return _apply_study(context, study, values, shapes, exact)
    if incomplete and not own_keys_only:
        return _mark_unknown(context, own_keys_only)
    return probe_real(context, list(values), studies.failure)


def _offered_values(context: Context, studies: _Studies, values: Values, own_keys_only: bool) -> Values:
    """The values that the code is run on. Code that gets a case's real names gets no stand-ins beside them."""
    if studies.beside_images and not studies.by_content and _needs_names_alone(context, studies, values, own_keys_only):
        studies.beside_images = False
    if studies.beside_images:
        return values
    return {key: WITHHELD if needs_stand_in(value) else value for key, value in values.items()}


def _predicted_shapes(study: Study, values: Values, sizes: Shape, step: int) -> list[Shapes] | None:
    """The output shapes in this case, for each form of the study; ``None`` where the study cannot tell."""
    if any(values[key].dtype == "stand-in" or _is_spec(values[key]) for key in study.seen.reads):
        return None
    try:
        return [form.seen.sizes.predict(sizes, step) for form in (study, *study.other_forms)]
    except Failed:
        return None


def _apply_study(context: Context, study: Study, values: Values, shapes: list[Shapes], exact: bool) -> None:
    """Trace the step as the study describes it, unless a real case shows otherwise."""
    step, named = context.step, dict.fromkeys(study.named, UNKNOWN)
    if study.reads_name and not study.seen.stage.is_real:
        real = real_outcome(context, fewest=1)
        if real and not _agrees(study, shapes[0], real):
            return learn_from(context, real, [key for key in step.keys or study.seen.reads if key in context.values])
        if real:
            named = {key: from_object(context, key, real.item[key], step.index) for key in named}
        elif "seen" in context.memo:  # it has treated a real name otherwise
            return probe_real(context, list(values), None)
        elif can_run(context) and not context.scope.any_size:
            why = "it reads the name of its case, and was run on some of the real ones only"
            context.note(NotAnalysed(why), "note")
    if study.seen.random:
        context.drawing.add(step.index)
    classes = known_classes(context, study, values)
    if fails_on_real(context, study, classes):
        return None
    _note_limits(context, study, exact)
    context.patches += study.seen.patches
    before, outcomes = context.values, []
    for form, predicted in zip((study, *study.other_forms), shapes):
        context.values = before.copy()
        write_outputs(context, form, values, _counted(form, values, classes, predicted), exact)
        outcomes += _outcomes_of(form, context.values, named)
    context.values, *context.forks = outcomes
    return None


def _outcomes_of(form: Study, made: dict[Hashable, Value], named: Values) -> list[dict[Hashable, Value]]:
    """The dictionary with the entries that come from the case's name, once for each set of dtypes that draws give."""
    for key, value in named.items():
        if key in made and (value is not UNKNOWN or made[key].is_file):
            made[key] = value
    outcomes = [made]
    for dtypes in form.other_dtypes:
        recast = {key: made[key]._replace(dtype=dtype) for key, dtype in dtypes.items() if made[key].is_array}
        outcomes.append(made | recast)
    return outcomes


def _note_limits(context: Context, study: Study, exact: bool) -> None:
    for reached, why in (
        (not exact, f"it was run on the files, strings and numbers of {MAX_VARIANTS} cases only"),
        (not study.complete, f"its draws give more sets of keys and types than the {MOST_FORMS} that were traced"),
        (study.draws_files, "it draws among files, and only one of them was traced"),
    ):
        if reached:
            context.note(NotAnalysed(why), "note")


def _counted(study: Study, values: Values, classes: Classes, shapes: Shapes) -> Shapes:
    """The shapes with exact sizes where they count a label's classes, and those are known."""
    places = study.counted_places
    painted = run_on_classes(study, classes) if places and not any(values[key].grid.draws for key in classes) else None
    found = painted.sizes if painted else {}
    if not found:
        return shapes
    return {
        path: tuple(found.get((path, axis), n) if (path, axis) in places else n for axis, n in enumerate(shape))
        for path, shape in shapes.items()
    }


def _is_run_on_each_case(context: Context, study: Study, values: Values) -> bool:
    """Whether the code needs no stand-in: it looks up ids or encodes classes, or loads files under ``voxels=True``."""
    real = all(
        known_numbers(values[key]) is not None if values[key].is_array else not _is_spec(values[key])
        for key in study.seen.reads
    )
    return (
        real
        and bool(study.plain or study.seen.reads)
        and not study.draws_files
        and (not study.makes_images or context.voxels is not None)
        and not context.scope.any_size
    )


def _is_spec(value: Value) -> bool:
    return isinstance(value.literal, Spec)


def _mark_unknown(context: Context, own_keys_only: bool) -> None:
    """Make the step's output unknown. So is its input, for a reason that has been reported."""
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
    for key in study.seen.reads:
        value = values[key]
        if key in study.seen.stage.identifying:
            continue
        if not value.is_array:
            parts.append(leaves(value.literal) if isinstance(value.literal, Mapping) else repr(value.literal))
        elif (numbers := known_numbers(value)) is not None:
            parts.append(numbers.tobytes())
        elif study.needs_affine:
            parts.append(value.grid.affine[:3] + value.grid.affine[4:7] + value.grid.affine[8:11])
    return tuple(parts)


def _study(
    context: Context, studies: _Studies, values: Values, sizes: Shape, own_keys_only: bool
) -> tuple[Study | None, bool]:
    """The study that fits these values, and whether it saw the very strings and numbers that they hold."""
    for study, content in studies.by_content:
        if content == _content(study, values) and _covers(context, study, values, sizes):
            return study, True
    made = context.memo.get("studies", 0)
    if (
        len(studies.by_content) >= MAX_VARIANTS
        or made >= MAX_STUDIES
        or (studies.failure and not studies.by_content and studies.beside_images)
    ):
        return (studies.by_content[0][0] if studies.by_content else None), False
    context.memo["studies"] = made + 1
    try:
        study = _new_study(context, values, own_keys_only)
    except FailsOnStandIns as raised:
        studies.failure = raised.outcome
        return None, False
    studies.by_content.append((study, _content(study, values)))
    return study, True


def _covers(context: Context, study: Study, values: Values, sizes: Shape) -> bool:
    """Whether the study holds at these sizes. Code that caps or pads a size may have done nothing at its own."""
    try:
        return not study.seen.resizes_others(values, sizes, context.index)
    except Failed:
        return True


def _studies_of(context: Context, values: Values) -> _Studies:
    pattern, names = Variables(values).pattern, identifying_keys(context, values)
    structure = tuple((key, _structure(value, pattern.get(key)), key in names) for key, value in values.items())
    # Code that copies an affine seems to do nothing where all are equal.
    affines_differ = len({value.grid.affine for value in values.values() if value.is_image}) > 1
    return context.remembered((structure, affines_differ), lambda: _Studies(any(map(needs_stand_in, values.values()))))


def identifying_keys(context: Context, values: Values) -> list[Hashable]:
    def entry(value: Value) -> object:
        numbers = known_numbers(value) if value.is_array else None
        return value.literal if numbers is None or numbers.size != 1 else numbers.item()

    return [
        key
        for key, value in values.items()
        if identifies(key, entry(value), context.cache.sampled_cases, context.plan.roles)
    ]


def _needs_names_alone(context: Context, studies: _Studies, values: Values, own_keys_only: bool) -> bool:
    """Whether the code reads a path or an id and no image, as one that loads a further file does."""
    if studies.failure or own_keys_only or not identifying_keys(context, values):
        return False
    study, _ = _study(context, studies, values, Variables(values).sizes, own_keys_only)
    if study:
        alone = study.reads_name and not any(needs_stand_in(values[key]) for key in study.seen.reads)
    elif studies.failure is None or isinstance(studies.failure.error, SideEffect):
        alone = False
    else:
        entries = {key: WITHHELD if needs_stand_in(value) else value for key, value in values.items()}
        outcome = Stage(callee_of(context), entries, {key: v.usual_shape for key, v in entries.items()}).run()
        alone = gave_item(outcome) and not any(
            isinstance(held, Withheld) and entries.get(key) is not WITHHELD for key, held in outcome.item.items()
        )
    if alone:
        studies.by_content, studies.failure = [], None
    return alone


def _agrees(study: Study, shapes: Shapes, real: Outcome) -> bool:
    """Whether the code does with a real case what it does with stand-ins under an alias."""
    if not gave_item(real) or real.patches != study.seen.patches or any(key not in real.item for key in study.named):
        return False
    changed = [key for key, held in real.item.items() if key not in real.inputs or differs(real.inputs[key], held)]
    return set(changed) <= set(study.seen.writes) and not any(
        surely_differ(shapes[key,], tuple(getattr(real.item.get(key), "shape", ()))) for key in study.written
    )


def _new_study(context: Context, values: Values, own_keys_only: bool) -> Study:
    step, callee, names = context.step, callee_of(context), identifying_keys(context, values)
    if own_keys_only:
        lenient = copy(step.transform)
        lenient.allow_missing_keys = True
        callee = Callee(lenient, step.index)
    try:
        return Study(step, callee, values, names, own_keys_only, context.plan.roles)
    except FailsOnStandIns as raised:
        is_last = step is context.plan.steps[-1] and not step.within
        if not (wrapped := is_last and as_dictionary(callee, values, names, raised.outcome, context.plan.roles)):
            raise
    return Study(step, Callee(wrapped, step.index), values, names, own_keys_only, context.plan.roles)
