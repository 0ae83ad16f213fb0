"""Lists of steps that meet no ``Compose`` in the project, because a framework such as MONAI Label composes them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from voxlint.source.files import Written
from voxlint.source.hydra_file import HydraFile
from voxlint.source.reading.evaluator import Evaluator
from voxlint.source.reading.terms import Bindings, Call, Imported, Instance, Term, Unknown


def loose_lists(evaluator: Evaluator, composed: set[Call]) -> Iterator[tuple[Call, Written, Bindings]]:
    """A ``Compose`` for each list that is a whole pipeline and holds none of the ``composed`` steps.

    It is taken to be whole if it starts by loading, or if a function or a config hands it out.
    """
    returned = set(map(id, evaluator.returned))
    candidates = [each for each in evaluator.lists if _are_steps(each[0])]
    taken: set[Term] = set(composed)
    for steps, node, scope in sorted(candidates, key=lambda each: -len(each[0])):  # a part comes after its whole
        own = {step for step in steps if _is_monai_step(step)}
        loads = isinstance(steps[0], Call) and steps[0].kind.startswith("Load")
        is_whole = loads or id(steps) in returned or isinstance(scope.file, HydraFile)
        if is_whole and own.isdisjoint(composed) and not own <= taken:
            taken |= own
            names = [name for name, held in scope.names.items() if held is steps]
            callee = Imported("monai.transforms.Compose")
            yield Call(callee, [list(steps)], {}, scope.file.place(node), names), node, scope


def _are_steps(items: Sequence[Term]) -> bool:
    if len(items) < 2 or not all(isinstance(each, Call | Instance | Unknown) for each in items):
        return False
    is_pipelines = any(isinstance(each, Call) and each.kind == "Compose" for each in items)  # as for train, val = ...
    is_several = isinstance(items, tuple) and any(isinstance(each, Call) and each.names for each in items)
    return any(map(_is_monai_step, items)) and not (is_pipelines or is_several)


def _is_monai_step(term: Term) -> bool:
    callee = term.callee if isinstance(term, Call) and term.place else None
    return isinstance(callee, Imported) and callee.name.startswith("monai.transforms.")
