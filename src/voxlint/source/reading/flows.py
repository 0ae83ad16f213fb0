"""What becomes of a loader's batches, where the source shows it: network, loss, inferer, post-processing and metric."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from voxlint.source.reading.batches import drawn_from, entry_of, is_batch, is_decollated
from voxlint.source.reading.terms import Call, Imported, Instance, Member, Term, flows
from voxlint.source.reading.traffic import is_from, is_inferer, is_module

MOST_OPERATIONS = 12  # between the network and the loss


@dataclass(frozen=True)
class Hole:
    """The place of an argument in a formula, which is a term that computes something from tensors."""

    position: int


@dataclass(frozen=True, eq=False)
class Flow:
    """The way of one loader's batches. Each part is an object's term, or a formula."""

    image: str
    network: Term
    is_cast: bool  # the image is made float on its way to the network
    inferer: Term = None
    label: str | None = None
    loss: Term = None  # of the output and the label
    post_pred: Sequence[Term] = ()  # each of one item
    post_label: Sequence[Term] = ()
    metric: Term = None


class _NotShown(Exception):
    """The source does not show how a value comes about."""


def flow_of(loader: Call, calls: Sequence[Call]) -> Flow | None:
    """The flow that the ``calls`` on batches show: the first that gets to a loss or a metric, or else the first."""
    found = [flow for output in calls if (flow := _from_output(output, loader, calls))]
    return max(found, key=lambda flow: (bool(flow.loss or flow.metric), bool(flow.inferer)), default=None)


def _from_output(output: Call, loader: Call, calls: Sequence[Call]) -> Flow | None:
    inferer = output.callee if is_inferer(output.callee) else None
    if output.kwargs or len(output.args) != (2 if inferer else 1):
        return None
    image, network = output.args if inferer else (output.args[0], output.callee)
    is_cast = isinstance(image, Call) and isinstance(image.callee, Member) and image.callee.name == "float"
    image = image.callee.owner if is_cast else image
    entry = entry_of(image)
    if not (entry and drawn_from(entry[0]) is loader and _is_network(network) and not image.edited):
        return None
    flow = Flow(entry[1], network, is_cast, inferer)
    for call in calls:
        with suppress(_NotShown):
            if flow.loss is None and _is_loss(call.callee):
                flow = _with_loss(flow, call, output, entry[0])
            elif flow.metric is None and is_from(call.callee, "monai.metrics."):
                flow = _with_metric(flow, call, output, entry[0])
    return flow


def _is_network(term: Term) -> bool:
    made = term.call if isinstance(term, Instance) else term
    is_known = is_from(term, "monai.networks.nets.", "torch.nn.Sequential") or (is_module(term) and not _is_loss(term))
    return is_known and isinstance(made, Call) and not made.edited


def _is_loss(term: Term) -> bool:
    if is_module(term):
        return any("Loss" in base.name for base in term.call.callee.lineage() if hasattr(base, "name"))
    return is_from(term, "monai.losses.", "torch.nn.") and term.kind.endswith("Loss") and not term.edited


def _with_loss(flow: Flow, call: Call, output: Call, batch: Call) -> Flow:
    labels = {entry: found[1] for entry in _operands(call, output) if (found := entry_of(entry)) and found[0] is batch}
    keys = set(labels.values()) - {flow.image}
    if len(keys) != 1 or flow.image in labels.values() or output not in _operands(call, output):
        raise _NotShown
    holes = {output: Hole(0), **dict.fromkeys(labels, Hole(1))}
    return replace(flow, label=keys.pop(), loss=_formula(call, holes))


def _operands(term: Term, output: Call, depth: int = 0) -> Iterator[Call]:
    """The entries of batches and the network's output that a term is computed from."""
    if term is output or entry_of(term):
        yield term
    elif flows(term) and depth < MOST_OPERATIONS:
        for part in _parts(term):
            yield from _operands(part, output, depth + 1)


def _parts(term: Term) -> list[Term]:
    if isinstance(term, Call):
        return [term.callee, *term.args, *term.kwargs.values()]
    return [term.owner] if isinstance(term, Member) else list(term) if isinstance(term, list | tuple) else []


def _formula(term: Term, holes: dict[Call, Hole], depth: int = 0) -> Term:
    if not flows(term):
        return term
    if getattr(term, "edited", False) or depth > MOST_OPERATIONS or drawn_from(term):
        raise _NotShown
    if isinstance(term, Call) and term in holes:
        return holes[term]
    parts = [_formula(part, holes, depth + 1) for part in _parts(term)]
    if isinstance(term, Call):
        count = 1 + len(term.args)
        return Call(parts[0], parts[1:count], dict(zip(term.kwargs, parts[count:])), term.place)
    return Member(parts[0], term.name) if isinstance(term, Member) else type(term)(parts)


def _with_metric(flow: Flow, call: Call, output: Call, batch: Call) -> Flow:
    prediction, post_pred = _steps_to(call.argument(0, "y_pred"), output)
    label, post_label = _steps_to(call.argument(1, "y"), output)
    if prediction is batch:  # a dictionary transform takes the whole item, and ``from_engine`` picks from its result
        names = call.argument(0, "y_pred").args[0].callee.argument(0, "keys")
        if names != ["pred", "label"] or batch.items.get("pred") is not output or label is not batch:
            raise _NotShown
        return replace(flow, label="label", post_pred=post_pred, metric=call.callee)
    entry = entry_of(label)
    if prediction is not output or not entry or entry[0] is not batch or flow.label not in (None, entry[1]):
        raise _NotShown
    return replace(flow, label=entry[1], post_pred=post_pred, post_label=post_label, metric=call.callee)


def _steps_to(term: Term, output: Call) -> tuple[Call, list[Term]]:
    """What a metric's argument starts from, and the steps that make each of its items."""
    is_picked = isinstance(term, Call) and term.kind == "getitem" and isinstance(term.args[0], Call)
    is_picked = is_picked and getattr(term.args[0].callee, "kind", "") == "from_engine" and bool(term.args[0].args)
    term = term.args[0].args[0] if is_picked else term
    is_item = isinstance(term, list) and len(term) == 1
    term, steps = term[0] if is_item else term, list[Term]()
    while not (term is output or entry_of(term) or (is_picked and is_batch(term))):
        if not (isinstance(term, Call) and term.flows) or term.edited or len(steps) > MOST_OPERATIONS:
            raise _NotShown
        if is_decollated(drawn_from(term) or term):
            term, is_item = (drawn_from(term) or term).args[0], False
        else:
            term, step = _last_step(term, is_item)
            steps.insert(0, step)
    if is_item or (term.edited and not is_picked) or is_batch(term) != is_picked:
        raise _NotShown
    return term, steps


def _last_step(term: Call, is_item: bool) -> tuple[Term, Term]:
    """The one tensor that a term is made of, and the step that makes it for one item."""
    operands = [part.owner if isinstance(part, Member) else part for part in _parts(term) if flows(part)]
    if len(operands) != 1 or not isinstance(operands[0], Call) or (term.kind == "getitem" and not is_item):
        raise _NotShown
    operand = operands[0]
    if is_item and isinstance(term.callee, Call | Instance) and term.args == [operand] and not term.kwargs:
        return operand, term.callee
    formula = _formula(term, {operand: Hole(0)})
    if is_item:
        return operand, formula
    # A step on the whole batch gets the item as a batch of one.
    return operand, Call(Imported("operator.getitem"), [_on_batch_of_one(formula), 0], {}, term.place)


def _on_batch_of_one(formula: Term) -> Term:
    if isinstance(formula, Hole):
        return Call(Imported("operator.getitem"), [formula, None], {})
    if isinstance(formula, Member):
        return Member(_on_batch_of_one(formula.owner), formula.name)
    if isinstance(formula, Call) and any(map(has_hole, _parts(formula))):
        callee, *args = map(_on_batch_of_one, (formula.callee, *formula.args))
        return Call(callee, args, {name: _on_batch_of_one(each) for name, each in formula.kwargs.items()})
    return formula


def has_hole(term: Term) -> bool:
    return isinstance(term, Hole) or any(map(has_hole, _parts(term)))
