"""Builds the parts after a loader from a flow that was read."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import torch

from voxlint.data.bundle.expressions import no_networks
from voxlint.data.construction import Unbuildable, UnbuiltStep
from voxlint.engine.plan import flatten
from voxlint.model.finding import Gap
from voxlint.runtime.errors import call_out
from voxlint.source.checking.builder import SourceBuilder
from voxlint.source.files import Place
from voxlint.source.reading.flows import Flow, Hole, has_hole
from voxlint.source.reading.recipes import fingerprint
from voxlint.source.reading.terms import Call, Imported, Member, Term, is_plain
from voxlint.training.devices import Redirect
from voxlint.training.faults import TITLES, Part, Split
from voxlint.training.network import Network, unwrapped
from voxlint.training.parts import Parts

_ON_TENSORS = ("operator.", "torch.", "monai.networks.", "monai.transforms.")  # whose functions a formula may call
_ORDER: dict[Split, tuple[Part, ...]] = {
    "training": ("network", "loss"),
    "validation": ("network", "inferer", "post_pred", "post_label", "metric"),
}

_latest: dict[str, Network] = {}

_Computed = Callable[[Sequence[object]], Any]  # from the values of a formula's holes


@dataclass
class PartsBuilder:
    """Builds parts, and keeps where each is written and why any was left out."""

    builder: SourceBuilder
    unchecked: list[str] = field(default_factory=list)
    _places: dict[int, Place | None] = field(default_factory=dict)

    def place_of(self, part: object) -> Place | None:
        return self.builder.place_of(part) or self._places.get(id(part))

    def parts(self, flow: Flow, split: Split) -> Parts:
        """One that cannot be built is left out, and so is all that it would feed."""
        built: dict[str, Any] = {}
        for part in (part for part in _ORDER[split] if getattr(flow, part)):
            recipe = getattr(flow, part)
            try:
                with Redirect("cpu"):
                    if part.startswith("post"):
                        built[part] = [self._step(each) for each in recipe]
                    else:
                        built[part] = self._network(recipe) if part == "network" else self._callable(recipe)
            except Unbuildable as reason:
                rest = "" if part in ("loss", "metric") else " and what follows it"
                self.unchecked.append(Gap(f"the {TITLES[part]}{rest}, as {reason}"))
                built = {name: each for name, each in built.items() if not name.startswith("post")}
                return Parts() if part == "inferer" else Parts(**built)
        return Parts(**built)

    def _network(self, recipe: Call) -> torch.nn.Module:
        """It gets no weights, unless its constructor computes with tensors."""
        if recipe.kwargs.get("pretrained") and isinstance(recipe.callee, Imported):
            recipe.kwargs["pretrained"] = False
        network = None
        with suppress(Unbuildable), torch.device("meta"):
            network = self.builder.attempt(recipe)
        network = self.builder.value(recipe) if network is None else network
        if not isinstance(network, torch.nn.Module):
            raise Unbuildable("it is no torch module")
        return unwrapped(network)

    def runner(self, flow: Flow, network: torch.nn.Module) -> Network | None:
        """What runs one of MONAI's networks. Many pipelines feed the same one, and its passes take long."""
        recipe = flow.network
        if not (isinstance(recipe.callee, Imported) and is_plain([recipe.args, recipe.kwargs])):
            return None
        key = fingerprint([recipe, self.builder.pin])
        if key not in _latest or _latest[key].is_real:
            _latest.clear()
            _latest[key] = Network(network)
        return _latest[key]

    def _step(self, recipe: Term) -> object:
        step = self._callable(recipe)
        if unbuilt := next((each for each in flatten(step) if isinstance(each, UnbuiltStep)), None):
            raise Unbuildable(unbuilt.voxlint_unknown)
        return step

    def _callable(self, recipe: Call) -> Any:
        if not has_hole(recipe):
            return self._constant(recipe)
        if recipe.args == [Hole(0), Hole(1)] and not recipe.kwargs:
            return self._constant(recipe.callee)
        computed = self._compiled(recipe)

        def formula(*values: object) -> object:
            return computed(values)

        named = _main_call(recipe)
        is_comparison = named.kind in ("gt", "ge", "lt", "le")
        formula.__name__ = "a comparison" if is_comparison else named.kind or "a formula"
        self._places[id(formula)] = named.place or recipe.place
        return formula

    def _constant(self, recipe: Term) -> Any:
        with no_networks():
            return self.builder.value(recipe)

    def _compiled(self, term: Term) -> _Computed:
        if isinstance(term, Hole):
            return lambda values: values[term.position]
        if not has_hole(term):
            constant = self._constant(term)
            return lambda values: constant
        if isinstance(term, Member):
            owner = self._compiled(term.owner)
            return lambda values: call_out(getattr, owner(values), term.name)
        if not isinstance(term, Call):
            items = list(map(self._compiled, term))
            return lambda values: type(term)(item(values) for item in items)
        if isinstance(term.callee, Imported) and not term.callee.name.startswith(_ON_TENSORS):
            raise Unbuildable(f"it goes through {term.callee.name}, which a check does not call")
        callee, args = self._compiled(term.callee), self._compiled_all(term.args)
        named = self._compiled_all(list(term.kwargs.values()))
        return lambda values: call_out(callee(values), *args(values), **dict(zip(term.kwargs, named(values))))

    def _compiled_all(self, terms: list[Term]) -> _Computed:
        parts = list(map(self._compiled, terms))
        return lambda values: [part(values) for part in parts]


def _main_call(formula: Call) -> Call:
    """The call that names a formula: that of the loss or the transform in it, or else its last operation."""
    if formula.kind == "getitem" and isinstance(formula.args[0], Call) and formula.args[1] == 0:
        return _main_call(formula.args[0])
    return formula.callee if isinstance(formula.callee, Call) else formula
