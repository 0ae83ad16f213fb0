"""What is used of rich, which draws a random number when it is imported."""

import random

_state = random.getstate()
try:
    from rich.cells import cell_len
    from rich.console import Console
    from rich.text import Text
finally:
    random.setstate(_state)

__all__ = ["Console", "Text", "cell_len"]
