"""A `reshape` or `view` scrambles an image whose axes were to be reordered.

`reshape` keeps the order of the values in memory and only reads them in another shape, so a colour image turns into
stripes. `permute`, `transpose` and `moveaxis` move them.

Bad:
    photo = {"image": torch.rand(32, 32, 3)}
    check_pipeline([T.Lambdad("image", lambda x: x.reshape(3, 32, 32))], None, [photo])
Good:
    photo = {"image": torch.rand(32, 32, 3)}
    check_pipeline([T.Lambdad("image", lambda x: x.permute(2, 0, 1))], None, [photo])
"""

from __future__ import annotations

from collections.abc import Iterator

from voxlint.analysis.batches.fault import place_name
from voxlint.analysis.datasets.items import Reading
from voxlint.analysis.run import Run
from voxlint.analysis.subjects import ReadItems
from voxlint.model.finding import Finding
from voxlint.model.observations import ScrambledAxes
from voxlint.model.size import show
from voxlint.model.wording import quoted


def find(subject: Run | ReadItems) -> Iterator[Finding]:
    return _in_steps(subject) if isinstance(subject, Run) else _in_items(subject.reading)


def _in_items(reading: Reading) -> Iterator[Finding]:
    for place, shapes in reading.scrambled.items():
        if 4 * len(shapes) < reading.looked_at[place]:  # one strange picture is no proof
            continue
        shape = next(iter(shapes.values()))
        last = shape[-1] < shape[0]
        order = (len(shape) - 1, *range(len(shape) - 1)) if last else (*range(1, len(shape)), 0)
        message = f"{place_name(place)} looks scrambled: its pixels form a picture only when read as {show(shape)}"
        fix = f"move the channel axis with permute{order} or np.transpose; reshape and view do not move pixels"
        details = (f"seen in {len(shapes):,} of the {reading.looked_at[place]:,} images looked at",)
        yield Finding("scrambled-axes", "warning", place[:1], None, tuple(shapes), message, fix, details)


def _in_steps(run: Run) -> Iterator[Finding]:
    for group in run.groups(ScrambledAxes):
        what = group.what
        message = (
            f"{run.at(group.step)}, reads {quoted(group.keys)} as {show(what.after)} without moving its voxels "
            f"from {show(what.before)}"
        )
        yield run.finding(group, message, "use permute or np.transpose in place of reshape or view")
