"""Judges how a program's loop treats its gradients, its weights, its modes and its checkpoints."""

from __future__ import annotations

from collections.abc import Iterator

from voxlint.checks import no_gradient, stale_gradient, unloaded_checkpoint, untrained_weights, wrong_mode
from voxlint.model.finding import Finding
from voxlint.source.rehearsal.checkpoints import renaming
from voxlint.source.rehearsal.networks import Network
from voxlint.source.rehearsal.rehearsal import Rehearsal
from voxlint.source.rehearsal.steps import WATCHED_PASSES, weights_of

NEXT_TO_NOTHING = 0.1  # of the module's keys, and of the checkpoint's


def findings_on(rehearsal: Rehearsal, is_over: bool) -> Iterator[Finding]:
    """``is_over``: the program has run to its end."""
    for check in (_checkpoints, _gradients, _weights, _random_weights, _modes):
        yield from check(rehearsal)
    steps = rehearsal.steps
    if not steps.stepped and (steps.count >= WATCHED_PASSES or (is_over and steps.count > 1 and not rehearsal.has_cut)):
        for network in [each for each in steps.passes if steps.is_optimised(each.module)][:1]:
            yield no_gradient.finding(_name(network), steps.location, "no step")


def _name(network: Network) -> str:
    return type(network.module).__name__


def _checkpoints(rehearsal: Rehearsal) -> Iterator[Finding]:
    for own, given, location in rehearsal.checkpoints.loads:
        loaded = len(set(own) & set(given))
        if own and loaded < NEXT_TO_NOTHING * len(own) and loaded <= NEXT_TO_NOTHING * len(given):
            yield unloaded_checkpoint.finding(loaded, len(own), len(given), renaming(own, given), location)


def _gradients(rehearsal: Rehearsal) -> Iterator[Finding]:
    steps = rehearsal.steps
    for (_, network), use in steps.uses.items():
        if use and use.reuses:
            yield stale_gradient.finding(_name(network), use.location)
        elif use and use.misses and not use.updates:
            yield no_gradient.finding(_name(network), use.location, "cleared")
    for network in rehearsal.networks.all:
        is_meant = network.calls_with_gradient and steps.stepped and steps.is_optimised(network.module)
        if is_meant and not steps.passes and all(each.is_played for each in rehearsal.networks.all):
            if steps.count:
                yield no_gradient.finding(_name(network), steps.location, "detached")
            elif network.calls_with_gradient > 1:
                yield no_gradient.finding(_name(network), next(iter(steps.stepped.values())), "no backward")


def _weights(rehearsal: Rehearsal) -> Iterator[Finding]:
    """Weights that no optimiser holds are frozen on purpose, unless an optimiser holds others in their place."""
    steps, networks = rehearsal.steps, rehearsal.networks.all
    used = {id(weight) for network in networks for weight in network.weights}
    held = {id(weight) for optimiser in steps.optimisers for weight in weights_of(optimiser)}
    for network, location in steps.unheld.items():
        if count := sum(weight.requires_grad for weight in network.weights):
            yield untrained_weights.finding(_name(network), count, count, location)
    for optimiser, location in steps.stepped.items():
        unused = (weight for weight in weights_of(optimiser) if id(weight) not in used and weight.requires_grad)
        if not any(weight.grad is None and weight.ndim > 1 for weight in unused):
            continue
        for network in steps.passes:
            trained = [weight for weight in network.weights if weight.requires_grad]
            left = [weight for weight in trained if id(weight) not in held]
            if left and left[-1] is trained[-1]:
                yield untrained_weights.finding(_name(network), len(left), len(trained), location)


def _random_weights(rehearsal: Rehearsal) -> Iterator[Finding]:
    """Most of a network is left out of its optimiser, and not for the sake of weights that were loaded."""
    steps, checkpoints = rehearsal.steps, rehearsal.checkpoints
    if checkpoints.loads or checkpoints.has_read:
        return
    held = {id(weight) for optimiser in steps.optimisers for weight in weights_of(optimiser)}
    for (_, network), use in steps.uses.items():
        left = sum(weight.requires_grad and id(weight) not in held for weight in network.weights)
        if use and 2 * left > len(network.weights):
            yield untrained_weights.left_random(_name(network), left, len(network.weights), use.location)


def _modes(rehearsal: Rehearsal) -> Iterator[Finding]:
    for network in rehearsal.networks.all:
        layers = list(dict.fromkeys(type(layer).__name__ for layer in network.layers_with_modes))
        location = rehearsal.modes.trained_in_evaluation.get(network.module)
        trained = [each for each in rehearsal.steps.passes if rehearsal.steps.is_optimised(each.module)]
        if location is not None and trained == [network]:  # of several, one may be at rest while another is trained
            yield wrong_mode.finding(_name(network), layers, "evaluation", location)
        for asked, feeding in network.feedings.items():
            only_scores = not asked.trains and (not feeding.has_gradient or asked.served > 1 or asked.is_cut)
            if layers and feeding.in_training_mode and asked.scores and only_scores:
                yield wrong_mode.finding(_name(network), layers, "training", feeding.location)
