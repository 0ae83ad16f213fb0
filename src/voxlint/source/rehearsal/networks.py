"""Answers in the place of a program's networks."""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from traceback import walk_stack
from typing import Any

import torch
from monai.inferers import Inferer, SlidingWindowInferer, sliding_window_inference
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.dropout import _DropoutNd
from torch.utils._pytree import tree_flatten, tree_map_only, tree_unflatten

from voxlint.model.names import KeyRoles
from voxlint.runtime.errors import require_theirs
from voxlint.source.rehearsal.answers import Aim, Mixed, Targets, scores
from voxlint.source.rehearsal.batches import Batch, Pass, Reading, Script, like
from voxlint.source.rehearsal.forms import Arguments, Forms, Head, Unplayable
from voxlint.source.rehearsal.provenance import Provenance, Source
from voxlint.source.running.origins import own_location
from voxlint.training.devices import tensors_in
from voxlint.training.feed import Sizes

GRADIENT = 2.0**-20  # that each weight gets; so small that clipping leaves it alone
WRAPPED = 0.9  # the share of a module's weights that one child has, where the module only wraps it
MOST_HELPER_WEIGHTS = 1000  # of a module that is really run where it gets no batch, such as a filter


@dataclass
class Feeding:
    """How a network was first called on a batch of one pass."""

    arguments: Arguments  # with tensors that hold no values, but for small ones
    image: torch.Tensor  # that among them which is made of the batch
    entry: torch.Tensor  # one of the batch's that it is made of
    keys: frozenset[Hashable]
    label: Hashable
    inferer: Inferer | None
    in_training_mode: bool
    has_gradient: bool
    casts: bool  # the program uses autocast
    location: str

    @property
    def tensors(self) -> list[torch.Tensor]:
        return tensors_in(self.arguments)


class NetworkFailed(Exception):
    """The network has raised, as it would in a real run."""

    def __init__(self, error: Exception, is_of_batch: bool) -> None:
        self.error, self.is_of_batch = error, is_of_batch  # it was given a real batch, and nothing made up


@dataclass(eq=False)
class Network:
    """A module that the program calls itself."""

    module: nn.Module
    feedings: dict[Pass, Feeding] = field(default_factory=dict)  # for the first pass of each loop
    gets_gradients: bool = True  # its weights do, until the optimiser's use of them has been seen
    is_played: bool = True  # or else it is really run
    is_exclusive: bool | None = None  # whether it gives logits, of which the loss takes a softmax
    learns_other_target: bool = False  # than a label of the batch
    calls_with_gradient: int = 0
    location: str = ""  # of its first call

    @cached_property
    def forms(self) -> Forms:
        return Forms(self.module)

    @cached_property
    def weights(self) -> list[nn.Parameter]:
        return list(self.module.parameters())

    @cached_property
    def layers_with_modes(self) -> list[nn.Module]:
        """Those that compute one thing in training and another in evaluation."""
        return [
            layer
            for layer in self.module.modules()
            if (isinstance(layer, _DropoutNd) and layer.p > 0)
            or (isinstance(layer, _BatchNorm) and layer.track_running_stats)
        ]


@dataclass(eq=False)
class Call:
    """One call of a network."""

    network: Network
    batch: Batch | None
    aim: Aim | None
    form: object
    in_training_mode: bool
    has_gradients: bool  # it passes them on to the weights
    is_followed: bool  # each voxel of its input is known to be one of the batch
    space: Sizes | None  # the size of the entry that it was given; empty where the program has changed that size
    returned: object = None
    gradients: Sequence[torch.Tensor | None] = ()  # that have come back, for each head that has any

    @property
    def main_gradient(self) -> torch.Tensor | None:
        """That of the output which stands for the target."""
        trained = (leaf for leaf in tree_flatten(self.form)[0] if isinstance(leaf, Head) and leaf.has_gradient)
        return next((each for head, each in zip(trained, self.gradients) if self.aim and head is self.aim.head), None)


class _Connection(torch.autograd.Function):
    """Ties made-up outputs to a network's weights and inputs, so that a backward pass reaches those."""

    @staticmethod
    def forward(context: Any, outputs: list[torch.Tensor], reached: Callable[..., None], *sources: torch.Tensor) -> Any:
        context.reached, context.sources = reached, [(source.shape, source.dtype) for source in sources]
        context.set_materialize_grads(False)
        return tuple(outputs)

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor | None) -> Any:
        context.reached(gradients)
        return None, None, *(torch.tensor(GRADIENT, dtype=dtype).expand(shape) for shape, dtype in context.sources)


class Networks:
    """``reached`` is told of each call that a backward pass comes to."""

    def __init__(self, provenance: Provenance, roles: KeyRoles, reached: Callable[[Call], None]) -> None:
        self._provenance, self._targets, self._reached = provenance, Targets(roles), reached
        self._networks: dict[int, Network] = {}

    @property
    def all(self) -> list[Network]:
        return list(self._networks.values())

    def call(
        self, module: nn.Module, arguments: Arguments, latest: Batch | None, scans: Sequence[str], casts: bool
    ) -> Call | None:
        """The made-up answer, or ``None`` where the module is to be run.

        ``scans`` are those that the program has just read by hand. ``casts`` says that it uses autocast.
        """
        tensors = tensors_in(arguments)
        sourced = [(each, source) for each in tensors if each.ndim > 2 and (source := self._provenance.source_of(each))]
        if not tensors or (not sourced and _is_helper(module)):
            return None
        if id(module) not in self._networks:
            self._networks[id(module)] = Network(module, location=own_location())
        network = self._networks[id(module)]
        image, source = sourced[0] if sourced else (tensors[0], None)
        batch = source.batch if source else latest if latest and latest.of and latest.of.is_open else None
        if not network.is_played:
            return None
        if casts:
            place, arguments = _position(image, tensors), _cast(arguments, network)
            image = tensors_in(arguments)[place]
        feeding = self._feeding(network, arguments, image, source, casts) if source else None
        is_miniature = bool(batch and batch.is_miniature)
        try:
            form = network.forms.of(arguments, image, is_miniature)
        except Unplayable:
            network.is_played = False
            return None
        except Exception as error:
            require_theirs(error)
            raise NetworkFailed(error, source is not None and not is_miniature) from None
        predicts = not (network.learns_other_target or (module.training and torch.is_grad_enabled()))
        if predicts and batch is None and scans and image.ndim > 3:
            batch = Batch(image, reading=Reading(list(scans)), whole=_windowed_image(image))
            source = Source.of_entry(batch, "image")
        aim, is_followed = None, False
        with suppress(Mixed):
            aim, is_followed = (self._targets.aim(form, image, source, predicts), True) if source else (None, False)
        network.learns_other_target |= aim is None and module.training and torch.is_grad_enabled() and batch is not None
        if aim and aim.is_label and feeding and feeding.label is None:
            feeding.label = aim.target.key
        space = None
        if source and feeding:
            space = tuple(source.batch.entries[next(iter(source.keys))].shape[2:])
            space = aim.target.space if aim and aim.target.space else space
            space = space if feeding.inferer or space == tuple(image.shape[2:]) else ()
        call = Call(network, batch, aim, form, module.training, network.gets_gradients, is_followed, space)
        call.returned = self._answer(call, image, [tensor for tensor in tensors if tensor.requires_grad])
        return call

    def _feeding(
        self, network: Network, arguments: Arguments, image: torch.Tensor, source: Source, casts: bool
    ) -> Feeding | None:
        """How the network is called in this pass, if it is the first of its loop."""
        this = source.batch.of
        if this is None or not this.is_first:
            return None
        if this not in network.feedings:
            hollow = {id(tensor): _hollow(tensor) for tensor in tensors_in(arguments)}
            network.feedings[this] = Feeding(
                tree_map_only(torch.Tensor, lambda tensor: hollow[id(tensor)], arguments),
                hollow[id(image)],
                _hollow(source.batch.entries[next(iter(source.keys))]),
                source.keys,
                None,
                _running_inferer(),
                network.module.training,
                torch.is_grad_enabled(),
                casts,
                own_location(),
            )
        return network.feedings[this]

    def _answer(self, call: Call, image: torch.Tensor, inputs: list[torch.Tensor]) -> object:
        network, batch, trains = call.network, call.batch, torch.is_grad_enabled()
        script = batch.of.script if batch and batch.of else Script.RIGHT
        if script is Script.SHIFTED and not network.is_exclusive:
            script = Script.RIGHT
        leaves, structure = tree_flatten(call.form)
        heads = {place: leaf for place, leaf in enumerate(leaves) if isinstance(leaf, Head)}
        is_wrong, trains_now = bool(batch and batch.is_wrong), trains and network.module.training
        with torch.no_grad():
            made = {place: scores(head, call.aim, script, is_wrong, trains_now) for place, head in heads.items()}
        weights = [weight for weight in network.weights if weight.requires_grad] if trains else []
        connected = [place for place, head in heads.items() if head.has_gradient]
        if trains and connected and (weights or inputs):
            network.calls_with_gradient += 1
            sources = weights if call.has_gradients else [torch.zeros((), requires_grad=True)]
            outputs = _Connection.apply([made[place] for place in connected], self._arrival(call), *sources, *inputs)
            made.update(zip(connected, outputs))
        for place, tensor in made.items():
            leaves[place] = like(tensor, image) if tensor.shape[:1] == image.shape[:1] else tensor
        return tree_unflatten(leaves, structure)

    def _arrival(self, call: Call) -> Callable[..., None]:
        def arrive(gradients: Sequence[torch.Tensor | None]) -> None:
            call.gradients = gradients
            main = call.main_gradient if call.network.is_exclusive is None else None
            if call.aim and main is not None and main.any():
                call.network.is_exclusive = _sums_to_zero(main, call.aim)
            self._reached(call)

        return arrive


def is_loss(module: nn.Module) -> bool:
    return isinstance(module, nn.modules.loss._Loss) or "loss" in type(module).__name__.lower()


def is_network(module: nn.Module) -> bool:
    """Whether it has weights, and is no wrapper that spreads a network over GPUs or joins it with its loss."""
    if is_loss(module) or isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return False
    if type(module).__module__.startswith("monai.networks.layers") or next(module.parameters(), None) is None:
        return False
    children = list(module.children())
    if not any(map(is_loss, children)):
        return True
    counts = [len(list(child.parameters())) for child in children if not is_loss(child)]
    return max(counts, default=0) < WRAPPED * sum(counts)


def _is_helper(module: nn.Module) -> bool:
    weights = [weight for weight in module.parameters() if not nn.parameter.is_lazy(weight)]
    return sum(weight.numel() for weight in weights) <= MOST_HELPER_WEIGHTS and not any(
        w.requires_grad for w in weights
    )


def _sums_to_zero(gradient: torch.Tensor, aim: Aim) -> bool:
    """Whether the gradient of free logits does so over the channels, as behind a softmax."""
    if aim.target.channels == 1 or aim.head.activation.name or not aim.target.holds_classes:
        return False
    gradient = gradient.as_subclass(torch.Tensor)
    summed = gradient.sum(-aim.numbers.ndim) if aim.numbers.ndim > 1 else gradient.flatten(1).sum(1)
    return bool(summed.abs().sum() < 0.3 * gradient.abs().sum())


def _position(tensor: torch.Tensor, tensors: Sequence[torch.Tensor]) -> int:
    return next(place for place, each in enumerate(tensors) if each is tensor)


def _cast(arguments: Arguments, network: Network) -> Arguments:
    """Under autocast a network takes half and single precision alike."""

    def cast(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(network.weights[0].dtype) if tensor.dtype in (torch.float16, torch.bfloat16) else tensor

    cast_arguments: Arguments = tree_map_only(torch.Tensor, cast, arguments)
    return cast_arguments


def _hollow(tensor: torch.Tensor) -> torch.Tensor:
    """One of its shape and type that takes no memory. A small one keeps its values."""
    if tensor.ndim <= 2:
        return tensor.detach().as_subclass(torch.Tensor).clone()
    return torch.zeros((), dtype=tensor.dtype).expand(tensor.shape)


def _windowed_image(given: torch.Tensor) -> torch.Tensor:
    """The image that MONAI is cutting into windows just now, or else ``given``."""
    frames = (frame for frame, _ in walk_stack(sys._getframe()) if frame.f_code is sliding_window_inference.__code__)
    return next((frame.f_locals["inputs"] for frame in frames), given)


def _running_inferer() -> Inferer | None:
    """The outermost of MONAI's inferers that is calling the network just now."""
    found = None
    for frame, _ in walk_stack(sys._getframe()):
        if frame.f_code is sliding_window_inference.__code__:
            found = SlidingWindowInferer(*(frame.f_locals[name] for name in ("roi_size", "sw_batch_size", "overlap")))
        elif frame.f_code.co_name == "__call__" and isinstance(frame.f_locals.get("self"), SlidingWindowInferer):
            found = frame.f_locals["self"]
    return found
