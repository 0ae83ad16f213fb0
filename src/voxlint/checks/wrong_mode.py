"""A network with dropout or batch normalisation is validated in training mode, or trained in evaluation mode.

In training mode the score is taken with dropout on, and the validation cases enter the running statistics. A network
that stays in evaluation mode after its first validation is trained on without either. Single layers that are set to
another mode than their network, as for Monte Carlo dropout or frozen statistics, are left alone.

Bad:
    def validate():
        network = monai.networks.nets.UNet(3, 1, 3, (4, 8), (2,), dropout=0.2)
        for batch in small_loader():
            found = network(batch["image"]).argmax(1, keepdim=True)
            print("accuracy", float((found == batch["label"]).float().mean()))
    check_program(validate)
Good:
    def validate():
        network = monai.networks.nets.UNet(3, 1, 3, (4, 8), (2,), dropout=0.2).eval()
        for batch in small_loader():
            found = network(batch["image"]).argmax(1, keepdim=True)
            print("accuracy", float((found == batch["label"]).float().mean()))
    check_program(validate)
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from voxlint.model.finding import Finding
from voxlint.model.wording import listed


def finding(network: str, layers: Sequence[str], mode: Literal["training", "evaluation"], location: str) -> Finding:
    """``layers`` are the kinds of those that depend on the mode, and ``mode`` is the one that the network is in."""
    if mode == "training":
        message = f"{network} is scored in training mode, which changes what its {listed(layers)} layers compute"
        fix = "call eval() on it before validation, and train() afterwards"
    else:
        message = f"{network} stays in evaluation mode for training, so its {listed(layers)} layers stand still"
        fix = "call train() on it at the start of each epoch, and after each validation"
    return Finding("wrong-mode", "warning", (), None, (), message, fix, location=location)
