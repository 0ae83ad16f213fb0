"""Transforms of labels and predictions."""

from __future__ import annotations

from collections.abc import Callable

from monai.transforms import Transform

from voxlint.engine.traits import Facts, Relabelling, Trait
from voxlint.rules.dry_run import Behaviour
from voxlint.rules.geometry import numbers
from voxlint.rules.same_grid import by_dry_run

_ANY_AXES = Behaviour("relabel")
_CHANNEL_FIRST = Behaviour("relabel", needs_channel=True)
_NEW_KEYS = Behaviour("relabel", creates=True, needs_channel=True)
_ENSEMBLE = Behaviour("relabel", creates=True, combines=True)


def _register(
    names: str,
    behaviour: Behaviour,
    effect: Relabelling | Callable[[Transform], Relabelling] = Relabelling(),
    *traits: Trait,
    options: tuple[str, ...] = (),
) -> None:
    """Register a dry run for steps on labels. ``options`` are those that they look for among their ``**kwargs``."""

    def facts(given: Transform) -> Facts:
        swallowed = tuple(name for name in given.kwargs if name not in options) if options else ()
        return Facts(relabelling=effect(given) if callable(effect) else effect, swallowed=swallowed)

    by_dry_run(names, behaviour, *traits, facts=facts)


_register("AsDiscrete", _ANY_AXES, Relabelling("discretised"), options=("dim", "keepdim", "dtype"))
_register("Activations", _ANY_AXES, Relabelling("activated"), options=("dim",))
_register(
    "ConvertToMultiChannelBasedOnBratsClasses",
    _ANY_AXES,
    lambda step: Relabelling("stacked", expected=(0, 1, 2, getattr(step, "et_label", 4))),
    Trait.TAKES_CLASSES,
)
_register(
    "MapLabelValue",
    _ANY_AXES,
    lambda step: Relabelling("mapped", mapping=dict(step.pair)),
    Trait.TAKES_CLASSES,
    Trait.MAPS_VALUES,
)
_register("FillHoles KeepLargestConnectedComponent", _CHANNEL_FIRST, Relabelling("same"), Trait.TAKES_CLASSES)
_register("RemoveSmallObjects", _CHANNEL_FIRST, Relabelling("same"))
_register(
    "LabelFilter",
    _CHANNEL_FIRST,
    lambda step: Relabelling("same", selected=numbers(step.applied_labels)),
    Trait.TAKES_CLASSES,
)
_register(
    "LabelToMask",
    _CHANNEL_FIRST,
    lambda step: Relabelling("binary", makes_classes=True, selected=numbers(step.select_labels)),
    Trait.TAKES_CLASSES,
)
_register("LabelToContour", _CHANNEL_FIRST, Relabelling("binary"))
_register("DistanceTransformEDT", _CHANNEL_FIRST)
_register("AddCoordinateChannels AddExtremePointsChanneld", _CHANNEL_FIRST._replace(per_channel=True))
_register("ForegroundMask", _NEW_KEYS, Relabelling(makes_classes=True))
_register("ComputeHoVerMaps", _NEW_KEYS, Relabelling(), Trait.TAKES_CLASSES)
_register("SobelGradients", _NEW_KEYS)
_register("Ensembled MeanEnsembled", _ENSEMBLE)
_register("VoteEnsembled", _ENSEMBLE, Relabelling(makes_classes=True))
_register("GenerateHeatmapd", Behaviour("relabel", creates=True))
