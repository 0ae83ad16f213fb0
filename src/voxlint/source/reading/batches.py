"""The terms for a loader's batches and for what a program computes from them."""

from __future__ import annotations

from voxlint.source.reading.terms import Call, Imported, Member, Term

_NEXT = Imported("builtins.next")
_MOVES = ("to", "cuda", "cpu", "contiguous", "as_tensor", "eval", "train", "requires_grad_")


def is_loader(term: Term) -> bool:
    return isinstance(term, Call) and isinstance(term.callee, Imported) and term.kind.endswith("DataLoader")


def is_decollated(term: Term) -> bool:
    return isinstance(term, Call) and term.flows and term.kind == "decollate_batch" and bool(term.args)


def one_of(term: Term) -> Call | None:
    """A batch of a loader, or an item of a batch that was taken apart. It stands for them all."""
    if not (is_loader(term) or is_decollated(term)):
        return None
    drawn = Call(_NEXT, [term], {})
    drawn.flows = True
    return drawn


def drawn_from(term: Term) -> Call | None:
    """The reverse of ``one_of``."""
    return term.args[0] if isinstance(term, Call) and term.callee is _NEXT else None


def is_batch(term: Term) -> bool:
    return is_loader(drawn_from(term))


def entry_of(term: Term) -> tuple[Call, str] | None:
    """The batch and the key of ``batch[key]``."""
    if isinstance(term, Call) and term.kind == "getitem" and is_batch(term.args[0]) and isinstance(term.args[1], str):
        return term.args[0], term.args[1]
    return None


def only_moves(method: str, arguments: list[Term]) -> bool:
    """Whether a method of a tensor or a network leaves its values and its type as they are."""
    dtypes = (each for each in arguments if isinstance(each, Imported) and each.name.startswith("torch."))
    return method in _MOVES and not any(dtypes) and not any(getattr(each, "name", "") == "dtype" for each in arguments)


def root_of(term: Term) -> Term:
    """The object that an attribute or an item belongs to: ``model`` for ``model.layers[0].conv``."""
    while isinstance(term, Member) or (isinstance(term, Call) and term.kind == "getitem" and not term.flows):
        term = term.owner if isinstance(term, Member) else term.args[0]
    return term
