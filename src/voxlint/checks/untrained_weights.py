"""The optimiser holds other weights than those of the network that is trained.

That happens when a network or its last layer is built again after the optimiser, as for each fold. The loss is
computed, and nothing is learnt. An optimiser that holds only a part of the network, as under a frozen encoder, is
correct. It is a note if that leaves most of the network at its random start.

Bad:
    def train():
        optimiser = torch.optim.Adam(unet().parameters())
        network = unet()
        for batch in small_loader():
            optimiser.zero_grad()
            dice(network(batch["image"]), batch["label"]).backward()
            optimiser.step()
    check_program(train)
Good:
    def train():
        network = unet()
        optimiser = torch.optim.Adam(network.parameters())
        for batch in small_loader():
            optimiser.zero_grad()
            dice(network(batch["image"]), batch["label"]).backward()
            optimiser.step()
    check_program(train)
"""

from __future__ import annotations

from voxlint.model.finding import Finding


def finding(network: str, left: int, count: int, location: str) -> Finding:
    """``left`` of the network's ``count`` tensors of weights are in no optimiser."""
    which = "any" if left == count else f"the last {left:,}"
    message = (
        f"no optimiser holds {which} of the {count:,} weights of {network}; this one holds others that are not used"
    )
    fix = "make the optimiser from the network's parameters() after the network is built or changed"
    return Finding("untrained-weights", "warning", (), None, (), message, fix, location=location)


def left_random(network: str, left: int, count: int, location: str) -> Finding:
    message = f"no optimiser holds {left:,} of the {count:,} weights of {network}, and no checkpoint fills them"
    fix = "give the optimiser all parameters(), unless those are meant to stay random"
    return Finding("untrained-weights", "note", (), None, (), message, fix, location=location)
