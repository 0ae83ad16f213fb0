"""Writes what a study says of user code into the dictionary of one case."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

from voxlint.engine.context import Context, Use
from voxlint.engine.intake import from_object
from voxlint.engine.stage import known_numbers
from voxlint.model.affine import IDENTITY, Affine
from voxlint.model.grid import AXES, CERTAIN, OFFSET, RIGID, WILD, Grid
from voxlint.model.observations import NotAnalysed, ScrambledAxes
from voxlint.model.size import UNSURE, Shape, Size, origin_of, span, typical
from voxlint.model.value import ANY, UNKNOWN, Value
from voxlint.probe.on_real import unsure
from voxlint.probe.sizes import Path
from voxlint.probe.study import Study, Written
from voxlint.runtime.structure import AS_REVERSED, leaves

Values = Mapping[Hashable, Value]
Shapes = Mapping[Path, Shape]


def write_outputs(context: Context, study: Study, values: Values, shapes: Shapes, exact: bool) -> None:
    """Write one form of a study. ``exact`` says that it saw the very strings and numbers of this case."""
    context.reads += [key for key in study.seen.reads if key not in context.reads]
    for key in study.seen.removed:
        context.values.pop(key, None)
    # Sizes may come from numbers that the stand-ins did not have.
    read = [values[key] for key in study.seen.reads]
    guessed = any(value.is_array and not value.is_image and known_numbers(value) is None for value in read)
    for key in study.written:
        _write_derived(context, study, values, key, shapes[key,], sure=exact and not guessed)
    from_files = any(value.is_file for value in read)
    for key, held in study.plain.items():
        value = from_object(context, key, held, context.index)
        if not from_files:
            if value.source and any(each.is_array for each in read):
                value = value._replace(source=None)  # computed from stand-ins, so its numbers mean nothing
            value = _sized(key, value, shapes)
        elif value.is_image and (not exact or study.seen.random or context.scope.any_size):
            value = unsure(context, value)
        if guessed and study.seen.reads_images and value.is_array and value.lead is not None:  # such as kept boxes
            value = value._replace(lead=span(0, None, UNSURE, context.index, "rows", typical(value.lead) or 1))
        context.write(key, UNKNOWN if value.is_file and not exact else value)


def _write_derived(context: Context, study: Study, values: Values, key: Hashable, shape: Shape, sure: bool) -> None:
    """Write an array that the code makes from a traced one. Unless ``sure``, new sizes may differ from the study's."""
    written = study.written[key]
    parent = values[written.parent]
    if parent.original_channel_dim == ANY and shape[2:] == parent.grid.size and typical(shape[1]) == 1:
        # It stacks copies of a file that was not shown, so that file has no channel axis of its own.
        move, rank = written.move, len(parent.grid.size)
        move = move._replace(channel=0, runs=move.runs and move.runs[-rank:], shift=move.shift[-rank:])
        written, shape = written._replace(move=move), (shape[0], *shape[2:])
    if not sure and shape[1:] != parent.grid.size and sorted(shape, key=str) != sorted(parent.shape, key=str):
        sizes = [span(0, None, UNSURE, context.index, axis, typical(n)) for axis, n in enumerate(shape[1:])]
        shape = (shape[0], *sizes)
    if parent.original_channel_dim == ANY and shape[1:] != parent.grid.size:
        context.give_up("it changes the axes of a file that was not shown", key)
        return
    context.write(key, _made(context, key, parent, written, (_lead(study, values, parent, shape[0]), *shape[1:])))
    sources = [read for read in study.seen.reads if values[read].is_image and values[read].grid.size == shape[1:]]
    if len(sources) > 1 and typical(shape[0]) == sum(values[read].usual_shape[0] for read in sources):
        for read in sources:  # a concatenation of its own
            context.uses.append(Use("concat", context.index, read, written.parent, context.before))


def _lead(study: Study, values: Values, parent: Value, count: Size) -> Size:
    """An output's first axis. Stand-ins have the typical number of channels, so one with that many keeps the range."""
    leads = (value.lead for value in (parent, *map(values.__getitem__, study.seen.reads)) if value.channel == 0)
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
        context.note(ScrambledAxes(parent.shape, shape), "warning", key)
    elif affine is None and grid.place is not None and len(shape) > 2:
        context.note(
            NotAnalysed("where it puts the voxels could not be told, so alignment is not checked"), "note", key
        )
    if written.sets_affine:
        grid = _with_new_affine(context, grid, written, shape[1:], affine)
    else:
        grid = grid.displaced(shape[1:], affine, step, move.warp)
        if parent.kind == "meta" and not written.keeps_meta:
            grid = grid.without_affine(step)
    keeps_channel_dim = written.keeps_meta or parent.original_channel_dim == ANY
    return parent._replace(
        kind=written.kind,
        lead=shape[0],
        grid=grid,
        dtype=written.dtype,
        history=parent.history.then(written.op),
        channel=move.channel,
        original_channel_dim=parent.original_channel_dim if keeps_channel_dim else written.original_channel_dim,
        batched=AS_REVERSED if written.reversed else (),
    )


def _with_new_affine(context: Context, grid: Grid, written: Written, size: Shape, affine: Affine | None) -> Grid:
    """The grid of an output whose affine the code sets itself. ``affine`` is the move of its voxels, if known."""
    move = written.move
    if affine == IDENTITY and not move.warp and size == grid.size:
        if donor := context.before.values.get(written.affine_from):
            return grid._replace(stale=None, affine=donor.grid.affine)
        return grid._replace(stale=None, affine=written.affine, uncertainty=AXES, stretch=WILD)
    if move.warp or affine is None or origin_of(grid.size) or size == grid.size:
        uncertainty, stretch = AXES, WILD
    else:
        uncertainty, stretch = OFFSET if written.op.random else CERTAIN, grid.stretch
    if move.stretched and stretch is RIGID:  # the scale is estimated from the sizes
        uncertainty, stretch = max(uncertainty, OFFSET), (0.5, 2.0)
    grid = grid.moved(size, affine, draw=move.warp) if affine else grid._replace(size=size, place=None)
    return grid._replace(uncertainty=max(uncertainty, grid.uncertainty), stretch=stretch, stale=None)
