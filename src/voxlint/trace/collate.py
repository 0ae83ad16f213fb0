"""What a collate function asks of its items."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

from monai.data import list_data_collate, pad_list_data_collate
from monai.data.utils import no_collation
from monai.transforms import PadListDataCollate
from torch.utils.data import default_collate, default_convert
from torch.utils.data._utils.collate import default_collate_fn_map

from voxlint.model.layout import Batching, Layout, Leaf
from voxlint.runtime.calls import user_call
from voxlint.runtime.errors import error_text, obstacle, public_error_text, require_theirs
from voxlint.runtime.quiet import quiet
from voxlint.trace.collate_stand_ins import stand_ins

Style = Literal["monai", "pad", "torch", "none", "custom"]

_STYLES: tuple[tuple[Any, Style], ...] = (
    (None, "monai"),
    (list_data_collate, "monai"),
    (pad_list_data_collate, "pad"),
    (default_collate, "torch"),
    (no_collation, "none"),
    (default_convert, "none"),
    (list, "none"),
    (tuple, "none"),
)


def style_of(collate_fn: Callable[..., object] | None) -> Style:
    """The kind of a collate. MONAI's flatten one list of patches, torch's does not, and a custom one must be run."""
    while isinstance(collate_fn, partial):
        collate_fn = collate_fn.func
    for known, style in _STYLES:
        if collate_fn is known:
            return style
    return "pad" if type(collate_fn).__call__ is PadListDataCollate.__call__ else "custom"


def collate_error(
    collate_fn: Callable[..., object] | None, items: Sequence[object], real: bool = True
) -> BaseException | None:
    """What the collate raises on these items, which it may change."""
    handlers = set(default_collate_fn_map)  # MONAI's collate adds its own to torch's table
    try:
        with quiet(), user_call("collate function", real):
            (collate_fn or list_data_collate)(list(items))
    except (Exception, SystemExit) as error:
        require_theirs(error)
        return error
    finally:
        for added in default_collate_fn_map.keys() - handlers:
            del default_collate_fn_map[added]
    return None


def stand_in_failure(collate_fn: Callable[..., object] | None, layouts: Sequence[Layout]) -> str | None:
    """The error on small stand-ins, if it holds at the true sizes too, where those fit in memory."""
    error = collate_error(collate_fn, stand_ins(layouts, small=True) or (), real=False)
    if error and (true_size := stand_ins(layouts, small=False)):
        error = collate_error(collate_fn, true_size, real=False)
    if error is None:
        return None
    describe = error_text if style_of(collate_fn) == "custom" else public_error_text
    return obstacle(error) or describe(error)


def needs_equal_sizes(batching: Batching) -> bool:
    """Whether cases of different spatial sizes fail to batch."""
    style = style_of(batching.collate_fn)
    if batching.batch_size < 2 or style != "custom":
        return batching.batch_size > 1 and style in ("monai", "torch")
    small, large = (
        Layout(tuple(Leaf((key,), "meta", "float32", (1, size, size, size)) for key in ("image", "label")))
        for size in (4, 6)
    )
    if stand_in_failure(batching.collate_fn, (small, small)):
        return False  # it wants other items than these, so nothing is known
    return stand_in_failure(batching.collate_fn, (small, large)) is not None
