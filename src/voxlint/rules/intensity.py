"""Transforms of intensities."""

from __future__ import annotations

from collections.abc import Callable
from math import inf

import numpy as np
from monai.transforms import (
    NormalizeIntensity,
    RandShiftIntensity,
    ScaleIntensityRange,
    ScaleIntensityRangePercentiles,
    ShiftIntensity,
    ThresholdIntensity,
    Transform,
)

from voxlint.engine.traits import Ends, Facts, Intensity, Trait
from voxlint.rules.dry_run import Behaviour
from voxlint.rules.geometry import numbers
from voxlint.rules.same_grid import by_dry_run

_ANY_AXES = Behaviour("intensity")
_FILTER = Behaviour("intensity", needs_channel=True)
_ANY_OFFSET = (-inf, inf)


def _register(
    names: str,
    behaviour: Behaviour,
    intensity: Intensity | Callable[[Transform], Intensity] = Intensity(),
    *traits: Trait,
) -> None:
    by_dry_run(
        names,
        behaviour,
        *traits,
        facts=lambda given: Facts(intensity=intensity(given) if callable(intensity) else intensity),
    )


def _onto(low: float | None, high: float | None, window: Ends | None = None) -> Intensity:
    return Intensity(window, rescales=True, output=None if low is None or high is None else (low, high))


def _windowed(scaler: ScaleIntensityRange | ScaleIntensityRangePercentiles, window: Ends | None = None) -> Intensity:
    onto = _onto(0, 1, window) if scaler.b_min is None else _onto(scaler.b_min, scaler.b_max, window)
    return onto if scaler.clip else onto._replace(spills=True)


def _normalised(normalizer: NormalizeIntensity) -> Intensity:
    if normalizer.divisor is None:
        return _onto(-3, 3)._replace(standardises=True)
    if normalizer.subtrahend is None:
        return Intensity(rescales=True, standardises=True)
    mean, spread = (float(np.mean(np.asarray(part))) for part in (normalizer.subtrahend, normalizer.divisor))
    return Intensity((mean - 2 * spread, mean + 2 * spread), rescales=True, standardises=True)


def _thresholded(step: ThresholdIntensity) -> Intensity:
    above, below = (step.threshold, None) if step.above else (None, step.threshold)
    return Intensity(keeps_above=above, keeps_below=below, on_labels="thresholds")


def _wrapping(shifter: ShiftIntensity, offsets: object) -> Ends | None:
    return None if shifter.safe else (min(numbers(offsets), default=0), max(numbers(offsets), default=0))


def _shifted_randomly(shifter: RandShiftIntensity) -> Intensity:
    return Intensity(
        noise=max(map(abs, shifter.offsets)), wrapping_offsets=_wrapping(shifter._shifter, shifter.offsets)
    )


_register("AdjustContrast RandAdjustContrast ClipIntensityPercentiles RandHistogramShift", _ANY_AXES)
_register("ScaleIntensity", _ANY_AXES, lambda scaler: _onto(scaler.minv, scaler.maxv))
_register(
    "ScaleIntensityRange", _ANY_AXES, lambda scaler: _windowed(scaler, (scaler.a_min, scaler.a_max)), Trait.MAPS_VALUES
)
_register("ScaleIntensityRangePercentiles", _ANY_AXES, _windowed)
_register("HistogramNormalize", _ANY_AXES, lambda step: _onto(step.min, step.max))
_register("NormalizeIntensity", _ANY_AXES, _normalised)
_register("ThresholdIntensity", _ANY_AXES, _thresholded, Trait.MAPS_VALUES)
_register(
    "ShiftIntensity", _ANY_AXES, lambda step: Intensity(rescales=True, wrapping_offsets=_wrapping(step, step.offset))
)
_register("RandShiftIntensity", _ANY_AXES, _shifted_randomly)
_register("StdShiftIntensity RandStdShiftIntensity RandRicianNoise", _ANY_AXES, Intensity(wrapping_offsets=_ANY_OFFSET))
_register(
    "RandScaleIntensity RandScaleIntensityFixedMean",
    _ANY_AXES,
    lambda scaler: Intensity(gain_offsets=scaler.factors, wrapping_offsets=_ANY_OFFSET),
)
_register(
    "RandGaussianNoise",
    _ANY_AXES._replace(combines=True),
    lambda noise: Intensity(noise=noise.std, wrapping_offsets=_ANY_OFFSET),
)
_register("MaskIntensity", _ANY_AXES, Intensity(on_labels="masks"))
_register("MixUpd CutMixd", _ANY_AXES, Intensity(on_labels="meant"))
_register("SignalFillEmpty", _ANY_AXES, Intensity(fills_nan=True, on_labels="meant"))
_register("CutOutd", _ANY_AXES, Intensity(on_labels="erases"))

_register(
    """GaussianSharpen RandGaussianSharpen RandGaussianSmooth GibbsNoise RandGibbsNoise KSpaceSpikeNoise
    RandKSpaceSpikeNoise RandImageFilter RandSimulateLowResolution""",
    _FILTER,
)
_register("GaussianSmooth ImageFilter SavitzkyGolaySmooth", _FILTER, Intensity(on_labels="smooths"))
_register("MedianSmooth", _FILTER, Intensity(on_labels="votes"))
_register("RandCoarseDropout", _FILTER, Intensity(on_labels="erases"))
_register("RandCoarseShuffle", _FILTER, Intensity(on_labels="shuffles"))
_register("RandBiasField", _FILTER, Intensity(wrapping_offsets=_ANY_OFFSET))
_register("RandSmoothFieldAdjustContrast RandSmoothFieldAdjustIntensity", _FILTER._replace(full_size=True))
