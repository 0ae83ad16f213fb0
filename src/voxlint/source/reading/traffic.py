"""Follows the calls that hand a batch on: inferers, MONAI's engines and Lightning's hooks."""

from __future__ import annotations

import ast
from collections.abc import Callable

from voxlint.source.files import Place
from voxlint.source.reading.batches import one_of
from voxlint.source.reading.operations import operate
from voxlint.source.reading.terms import Bound, Call, Class, Function, Imported, Instance, Term, Unknown

Apply = Callable[[Term, list[Term]], Term]  # calls a term in the program

_WINDOW_ARGUMENTS = ("inputs", "roi_size", "sw_batch_size", "predictor", "overlap", "mode")
_OWN_WAYS = ("prepare_batch", "iteration_update")


def is_lightning(term: Term) -> bool:
    lineage = term.call.callee.lineage() if isinstance(term, Instance) and term.call else ()
    return any(isinstance(base, Imported) and base.last == "LightningModule" for base in lineage)


def is_inferer(term: Term) -> bool:
    return is_from(term, "monai.inferers.") and term.kind.startswith(("Simple", "Slid", "Slice"))


def is_from(term: Term, *modules: str) -> bool:
    """Whether it is the result of a class or function in one of a library's modules."""
    return isinstance(term, Call) and isinstance(term.callee, Imported) and term.callee.name.startswith(modules)


def is_module(term: Term) -> bool:
    """Whether it is an object of one of the project's classes that has a ``forward``, or inherits MONAI's."""
    lineage = term.call.callee.lineage() if isinstance(term, Instance) and term.call else ()
    inherits = (base.name.startswith(("monai.networks", "monai.losses")) for base in lineage if type(base) is Imported)
    return any(isinstance(base, Class) and "forward" in base.scope.names for base in lineage) or any(inherits)


def inference(call: Call, place: Place, apply: Apply) -> Call | None:
    """A call of an inferer or of ``sliding_window_inference``, in the one form ``inferer(image, network)``."""
    if call.kind == "sliding_window_inference":
        given = dict(zip(_WINDOW_ARGUMENTS, call.args)) | call.kwargs
        given = {name: given[name] for name in _WINDOW_ARGUMENTS if name in given}
        image, predictor = given.pop("inputs", None), given.pop("predictor", None)
        inferer = Call(Imported("monai.inferers.SlidingWindowInferer"), [], given, place)
    elif is_inferer(call.callee) and len(call.args) + len(call.kwargs) == 2:
        inferer, image, predictor = call.callee, call.argument(0, "inputs"), call.argument(1, "network")
    else:
        return None
    if isinstance(predictor, Function | Bound) or is_lightning(predictor):  # it may only wrap the network
        window = Call(Imported("operator.getitem"), [image, Unknown("a window")], {})
        result = apply(predictor, [window])
        if not (isinstance(result, Call) and result.args == [window] and not result.kwargs):
            return None
        predictor = result.callee
    return Call(inferer, [image, predictor], {}, place)


def run_engine(engine: Call, apply: Apply) -> None:
    """Make the calls of one iteration of MONAI's supervised trainer or evaluator."""
    trains = engine.kind == "SupervisedTrainer"
    if not (trains or engine.kind == "SupervisedEvaluator") or any(map(engine.kwargs.get, _OWN_WAYS)):
        return
    if batch := one_of(engine.argument(1 + trains, "train_data_loader" if trains else "val_data_loader")):
        image, label = (operate(ast.Subscript, batch, key) for key in ("image", "label"))
        network, inferer = engine.argument(2 + trains, "network"), engine.kwargs.get("inferer")
        output = apply(inferer, [image, network]) if inferer else apply(network, [image])
        if trains:
            apply(engine.argument(5, "loss_function"), [output, label])
