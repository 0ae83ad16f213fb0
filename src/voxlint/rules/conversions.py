"""Transforms that change a type, repeat channels, or derive coordinates."""

from __future__ import annotations

from monai.transforms import EnsureType, ToDevice, ToTensor

from voxlint.engine.traits import Facts, Trait
from voxlint.rules.dry_run import Behaviour
from voxlint.rules.same_grid import by_dry_run

_CONVERT = Behaviour("convert")
_COUNT = Behaviour("convert", creates=True, counts=True)


def _placed(step: EnsureType | ToTensor | ToDevice) -> Facts:
    device = "cpu" if getattr(step, "data_type", None) == "numpy" else step.device
    return Facts(device="cuda" if isinstance(device, int) else str(device or "").partition(":")[0])


by_dry_run("CastToType", _CONVERT, Trait.CONVERTS)
by_dry_run("ToNumpy", _CONVERT, Trait.CONVERTS, facts=Facts(device="cpu"))
by_dry_run("EnsureType ToTensor ToDevice", _CONVERT, Trait.CONVERTS, facts=_placed)
by_dry_run("FlattenSequenced", _CONVERT, Trait.TAKES_LISTS)
by_dry_run("ToPIL ApplyTransformToPointsd TransformPointsImageToWorldd TransformPointsWorldToImaged", _CONVERT)
by_dry_run("RepeatChannel RemoveRepeatedChannel", Behaviour("convert", per_channel=True, needs_channel=True))
by_dry_run(
    "BoundingRectd IntensityStatsd ConvertBoxToPointsd ConvertPointsToBoxesd", Behaviour("convert", creates=True)
)
by_dry_run("MarchingCubesd ProbNMSd", _COUNT)
by_dry_run(
    "FgBgToIndicesd ClassesToIndicesd",
    _COUNT,
    Trait.TAKES_CLASSES,
    facts=Facts(size_advice="pass <> to the crop as its indices key, which removes <it|them>, or delete <it|them>"),
)
