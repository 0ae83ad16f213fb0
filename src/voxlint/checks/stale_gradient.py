"""A gradient outlives the optimiser's step, and is added to the next one.

Each step then follows the sum of all earlier gradients, and training wanders or diverges. Gradients that add up over
several batches before one step are correct.

Bad:
    def train():
        network = unet()
        optimiser = torch.optim.Adam(network.parameters())
        for batch in small_loader():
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


def finding(network: str, location: str) -> Finding:
    message = f"the gradients of {network} are not cleared between steps, so each step repeats all earlier ones"
    fix = "call the optimiser's zero_grad() after each step, or before the backward pass"
    return Finding("stale-gradient", "warning", (), None, (), message, fix, location=location)
