"""Argument sets for every rule. Each is tried on several inputs, and MONAI says whether it runs or raises."""

from collections.abc import Callable
from typing import NamedTuple

import monai.transforms as T
import numpy as np
import torch
from monai.data import MetaTensor
from rules.rule_oracle import affine, held, saved, voxels

BOTH = ("image", "label")
SIZE = (9, 12, 7)
UPRIGHT = affine((-0.7, 1.25, 2.0), offset=(30.0, -11.5, 4.0))
OBLIQUE = affine((0.9, -1.1, 2.3), (0.2, -0.15, 0.3), (-12.5, 7.3, 40.0), order=(1, 0, 2))
TILTED = affine((0.9, -1.1, 1.0), (0, 0, 0.3), (-12.5, 7.3, 0.0), order=(1, 0, 2))


def _pair(size, matrix, kind="meta", channels=2, dtypes=("float32", "uint8")):
    image, label = voxels("image", (channels, *size)), voxels("label", size)[None]
    return {"image": held(image, matrix, kind, dtypes[0]), "label": held(label, matrix, kind, dtypes[1])}


def _files(folder, size, matrix):
    return {key: saved(folder / f"{key}{len(size)}.nii.gz", voxels(key, size), matrix, "int16") for key in BOTH}


# For each input: its rank, and how it is made.
INPUTS = {
    "3D files": (3, lambda folder: _files(folder, SIZE, UPRIGHT)),
    "3D oblique": (3, lambda _: _pair(SIZE, OBLIQUE)),
    "3D arrays": (3, lambda _: _pair(SIZE, None, "array", 1, ("float64", "int16"))),
    "2D files": (2, lambda folder: _files(folder, SIZE[:2], UPRIGHT)),
    "2D oblique": (2, lambda _: _pair(SIZE[:2], TILTED, channels=3)),
}


class Axes(tuple):
    """One entry for each spatial axis of the input."""

    def __new__(cls, *entries):
        return super().__new__(cls, entries)


class Case(NamedTuple):
    name: str
    options: dict
    keys: tuple = BOTH
    before: Callable[[], list] = list
    after: Callable[[], list] = list
    extra: Callable[[int], dict] = lambda rank: {}  # further entries of the sample

    def build(self, rank):
        options = {name: given[:rank] if isinstance(given, Axes) else given for name, given in self.options.items()}
        return [*self.before(), getattr(T, self.name)(self.keys, **options), *self.after()]


def cases(names, *option_sets, **fields):
    return [Case(name, options, **fields) for name in names.split() for options in option_sets or [{}]]


def _points(rank):
    return {"points": torch.tensor([[[1.0, 2, 3], [4, 5, 6]]])[..., :rank]}


IMAGE, LABEL = {"keys": ("image",)}, {"keys": ("label",)}
HALF = {"prob": 0.5}
MODES = {"mode": ("bilinear", "nearest")}
FIELD = {"spatial_size": Axes(*SIZE), "rand_size": Axes(3, 3, 3)}
WINDOW = {"spatial_size": Axes(4, 5, 3)}
SLICES = Axes(slice(1, -2), slice(-5, None), slice(None))

# fmt: off
SPATIAL = [
    *cases("Spacingd", {"pixdim": Axes(1.5, 0.8, 1.0), **MODES}, {"pixdim": 2.0}, {"pixdim": (1.0, -1.0)},
           {"pixdim": 1.3, "diagonal": True}, {"pixdim": 1.3, "scale_extent": True, "align_corners": True},
           {"pixdim": 1.0, "min_pixdim": (0.8, 0.8), "max_pixdim": (1.3, 1.3)}, {"pixdim": 0.6, "mode": 3},
           {"pixdim": 1.4, "recompute_affine": True}, {"pixdim": 1.4, "mode": "linaer"}),
    *cases("Orientationd", {"axcodes": "RAS"}, {"axcodes": "PLI"}, {"axcodes": "SAR"}, {"axcodes": "LP"},
           {"as_closest_canonical": True}, {"axcodes": "XYZ"}),
    *cases("Resized", {"spatial_size": Axes(5, 20, -1)}, {"spatial_size": 8, "size_mode": "longest", **MODES},
           {"spatial_size": (6, 6, 6), "mode": "nearest"}, {"spatial_size": (6, 6), "mode": "bicubic"},
           {"spatial_size": Axes(4, 4, 4), "mode": "bilinear", "align_corners": True, "anti_aliasing": True},
           {"spatial_size": Axes(4, 4, 4), "mode": "nearest", "align_corners": True}),
    *cases("ResampleToMatchd", {"key_dst": "label"}, {"key_dst": "label", "mode": "nearest"}, {"key_dst": "absent"},
           before=lambda: [T.Spacingd("label", 1.7)], **IMAGE),
    *cases("SpatialResampled", {}, MODES, extra=lambda rank: {"dst_affine": torch.tensor(affine((1.5, -2, 1.2)))}),
    *cases("Flipd", {}, {"spatial_axis": 1}, {"spatial_axis": (0, -1)}, {"spatial_axis": 2}),
    *cases("RandFlipd", {"prob": 1.0}, {**HALF, "spatial_axis": 0}, {"prob": 0.0}),
    *cases("RandAxisFlipd", {"prob": 1.0}, HALF),
    *cases("Rotate90d", {}, {"k": 2}, {"k": 3, "spatial_axes": (0, 2)}, {"k": -3, "spatial_axes": (1, 0)}),
    *cases("RandRotate90d", HALF, {"prob": 1.0, "max_k": 1}, {"prob": 1.0, "spatial_axes": (1, 2)}),
    *cases("Rotated", {"angle": 0.4}, {"angle": -1.1, "keep_size": False, **MODES},
           {"angle": (0.3, 0, np.pi / 2), "keep_size": False}),
    *cases("RandRotated", {**HALF, "range_x": 0.4},
           {"prob": 1.0, "range_x": 1, "range_z": (0.2, 0.5), "keep_size": False}),
    *cases("Zoomd", {"zoom": 1.3}, {"zoom": 0.7, "padding_mode": "constant"}, {"zoom": (1.1, 1.2, 0.9)},
           {"zoom": Axes(0.5, 1.4, 1.0), "keep_size": False, "mode": "nearest"}),
    *cases("RandZoomd", HALF, {"prob": 1.0, "min_zoom": (0.6, 1.0), "max_zoom": (1.4, 1.0), "keep_size": False},
           {**HALF, "min_zoom": 0.5, "max_zoom": 0.5, "keep_size": False}),
    *cases("Affined", {"rotate_params": 0.3, "translate_params": Axes(1, -2, 0.5)}, {"spatial_size": (5, 5, 5)},
           {"scale_params": Axes(1.2, 0.8, 1.0), "shear_params": (0.1, 0.2), "spatial_size": Axes(5, -1, 9)}),
    *cases("RandAffined", {**HALF, "rotate_range": 0.3, **MODES}, {"prob": 1.0, "scale_range": 0.2, **WINDOW},
           {**HALF, "translate_range": Axes(1, (0, 2), None), **WINDOW}, {"prob": 0.0, **WINDOW}),
    *cases("Rand2DElasticd", {"spacing": 3, "magnitude_range": (0, 1), **HALF},
           {"spacing": (3, 4), "magnitude_range": (0, 1), "prob": 1.0, "spatial_size": (5, 6)}),
    *cases("Rand3DElasticd", {"sigma_range": (1, 2), "magnitude_range": (0, 1), **HALF},
           {"sigma_range": (1, 2), "magnitude_range": (0, 1), "prob": 1.0, "spatial_size": (5, -1, 6)}),
    *cases("GridDistortiond", {"num_cells": 2, "distort_steps": Axes(*[(1.0, 1.2, 0.9)] * 3)},
           {"num_cells": (1, 1), "distort_steps": [(1.1, 1.0)] * 2}),
    *cases("RandGridDistortiond", HALF, {"prob": 1.0, "num_cells": (2, 3, 2)}),
    *cases("RandSmoothDeformd", {**FIELD, **HALF}, {**FIELD, "prob": 1.0, "grid_mode": "bilinear"}),
    *cases("GridSplitd", {}, {"grid": (3, 1)}, {"grid": (2, 2), "size": 4}, {"size": 30}),
    *cases("GridPatchd", {"patch_size": Axes(4, 5, 3)}, {"patch_size": Axes(4, 5, 3), "pad_mode": "constant"},
           {"patch_size": Axes(4, 4, 4), "overlap": 0.5, "offset": Axes(1, 0, 2)},
           {"patch_size": Axes(4, 4, 4), "num_patches": 3}),
    *cases("RandGridPatchd", {"patch_size": Axes(4, 5, 3)}, {"patch_size": Axes(4, 4, 4), "max_offset": 3}),
]

CROPS_AND_PADS = [
    *cases("Padd", {"padder": T.SpatialPad(14)}, {"padder": T.BorderPad(1), "mode": "edge"}),
    *cases("SpatialPadd", {"spatial_size": Axes(14, 5, -1)}, {"spatial_size": 13, "method": "end", "mode": "reflect"},
           {"spatial_size": 40, "mode": "reflect"}, {"spatial_size": (16, 16, 16), "constant_values": 3}),
    *cases("BorderPadd", {"spatial_border": 2}, {"spatial_border": Axes(1, 0, 3), "mode": "symmetric"},
           {"spatial_border": (1, 2, 3, 4)}),
    *cases("DivisiblePadd", {"k": 8}, {"k": Axes(4, -1, 3), "method": "end"}, {"k": (2, 2, 2)}),
    *cases("ResizeWithPadOrCropd", {"spatial_size": Axes(4, 15, -1)}, {"spatial_size": 10, "method": "end"}),
    *cases("Cropd", {"cropper": T.CenterSpatialCrop(4)}, {"cropper": T.SpatialCrop(roi_start=(1, 1), roi_end=(4, 6))}),
    *cases("SpatialCropd", {"roi_start": Axes(1, 2, 0), "roi_end": Axes(5, 30, 4)}, {"roi_slices": SLICES},
           {"roi_center": Axes(1, 10, 3), "roi_size": Axes(5, 6, 3)}),
    *cases("CenterSpatialCropd", {"roi_size": Axes(4, 30, -1)}, {"roi_size": 5}, {"roi_size": (3, 3)}),
    *cases("CenterScaleCropd", {"roi_scale": 0.5}, {"roi_scale": Axes(0.3, 1.5, -1)}),
    *cases("CropForegroundd", {"source_key": "label"}, {"source_key": "image", "margin": 2, "allow_smaller": True},
           {"source_key": "label", "margin": Axes(4, 0, 1), "k_divisible": 4, "allow_smaller": False},
           {"source_key": "label", "start_coord_key": None, "end_coord_key": "end"}, {"source_key": "absent"}),
    *cases("RandCropd", {"cropper": T.RandSpatialCrop(4)}, {"cropper": T.RandScaleCrop(0.5, random_size=True)}),
    *cases("RandSpatialCropd", {"roi_size": Axes(4, 30, -1)}, {"roi_size": 5, "random_center": False},
           {"roi_size": 3, "max_roi_size": Axes(5, -1, 20), "random_size": True},
           {"roi_size": 10, "random_size": True}),
    *cases("RandScaleCropd", {"roi_scale": 0.6}, {"roi_scale": 0.4, "max_roi_scale": 0.9, "random_size": True}),
    *cases("RandSpatialCropSamplesd", {"roi_size": Axes(4, 30, -1), "num_samples": 3},
           {"roi_size": 4, "num_samples": 1, "random_size": True}),
    *cases("RandWeightedCropd", {"w_key": "label", **WINDOW, "num_samples": 2},
           {"w_key": "image", "spatial_size": Axes(20, -1, 3)}),
    *cases("RandCropByPosNegLabeld", {"label_key": "label", **WINDOW, "num_samples": 2, "image_key": "image"},
           {"label_key": "label", "spatial_size": 10},
           {"label_key": "label", "spatial_size": 10, "allow_smaller": True}),
    *cases("RandCropByPosNegLabeld",
           {"label_key": "label", **WINDOW, "fg_indices_key": "label_fg_indices", "bg_indices_key": "label_bg_indices"},
           before=lambda: [T.FgBgToIndicesd("label")]),
    *cases("RandCropByLabelClassesd", {"label_key": "label", **WINDOW, "num_classes": 3, "num_samples": 2},
           {"label_key": "label", **WINDOW}, {"label_key": "label", **WINDOW, "num_classes": 3, "ratios": [1, 1]}),
    *cases("RandCropByLabelClassesd", {"label_key": "label", **WINDOW, "indices_key": "label_cls_indices"},
           before=lambda: [T.ClassesToIndicesd("label", num_classes=3)]),
]

INTENSITY = [
    *cases("AdjustContrastd", {"gamma": 2.0}, {"gamma": 0.5, "retain_stats": True}),
    *cases("ClipIntensityPercentilesd", {"lower": 5, "upper": 95}, {"lower": None, "upper": 90, "channel_wise": True}),
    *cases("HistogramNormalized", {}, {"mask_key": "label", "dtype": np.float64}),
    *cases("MaskIntensityd", {"mask_key": "label"}, {"mask_key": "image"}, {"mask_key": "absent"}),
    *cases("NormalizeIntensityd", {}, {"nonzero": True, "channel_wise": True},
           {"subtrahend": [1, 2, 3], "divisor": [2, 2, 2], "channel_wise": True}),
    *cases("ScaleIntensityd", {}, {"dtype": None, "channel_wise": True}),
    *cases("ScaleIntensityRanged", {"a_min": 0, "a_max": 50},
           {"a_min": 0, "a_max": 9, "b_min": 0, "b_max": 1, "dtype": np.uint8}),
    *cases("ScaleIntensityRangePercentilesd", {"lower": 1, "upper": 99, "b_min": 0, "b_max": 1},
           {"lower": 1, "upper": 99, "b_min": None, "b_max": None, "relative": True}),
    *cases("ShiftIntensityd", {"offset": 0.5}, {"offset": 2, "safe": True}),
    *cases("StdShiftIntensityd", {"factor": 0.5}, {"factor": 1, "channel_wise": True}),
    *cases("ThresholdIntensityd", {"threshold": 1}, {"threshold": 1, "above": False, "cval": 0.5}),
    *cases("RandAdjustContrastd RandGaussianNoised RandHistogramShiftd RandRicianNoised RandBiasFieldd "
           "RandGaussianSharpend RandGaussianSmoothd RandGibbsNoised RandKSpaceSpikeNoised RandSimulateLowResolutiond",
           HALF, {"prob": 1.0}),
    *cases("RandScaleIntensityd RandScaleIntensityFixedMeand RandStdShiftIntensityd", {"factors": 0.1, **HALF}),
    *cases("RandShiftIntensityd", {"offsets": 0.1, **HALF}, {"offsets": (1, 2), "prob": 1.0, "channel_wise": True}),
    *cases("RandCoarseDropoutd RandCoarseShuffled", {"holes": 2, "spatial_size": 2, **HALF},
           {"holes": 1, "spatial_size": (2, 2, 2), "prob": 1.0}),
    *cases("GaussianSharpend GibbsNoised SignalFillEmptyd"),
    *cases("GaussianSmoothd", {"sigma": 1}, {"sigma": (1, 0.5, 1)}),
    *cases("MedianSmoothd", {"radius": 1}, {"radius": (1, 1)}),
    *cases("ImageFilterd", {"kernel": "mean", "kernel_size": 3}, {"kernel": "laplace", "kernel_size": 3}),
    *cases("RandImageFilterd", {"kernel": "mean", "kernel_size": 3, **HALF}),
    *cases("KSpaceSpikeNoised", {"loc": Axes(2, 2, 2)}, {"loc": Axes(2, 11, 2), "k_intensity": 5},
           {"loc": Axes(2, 13, 2)}),
    *cases("SavitzkyGolaySmoothd", {"window_length": 3, "order": 1}, {"window_length": 5, "order": 2, "axis": 3}),
    *cases("RandSmoothFieldAdjustContrastd RandSmoothFieldAdjustIntensityd", {**FIELD, **HALF},
           {**FIELD, "prob": 1.0, "spatial_size": Axes(8, 8, 8)}),
    *cases("MixUpd CutMixd CutOutd", {"batch_size": 1}, {"batch_size": 2}, **IMAGE),
]

POST_PROCESSING = [
    *cases("Activationsd", {"sigmoid": True}, {"softmax": True}, {"other": torch.tanh}),
    *cases("AsDiscreted", {"argmax": True}, {"threshold": 0.5}, {"argmax": True, "to_onehot": 4},
           {"argmax": True, "keepdim": False}, {"rounding": "torchrounding", "dtype": torch.int64}),
    *cases("AsDiscreted", {"to_onehot": 3}, **LABEL),
    *cases("ConvertToMultiChannelBasedOnBratsClassesd FillHolesd KeepLargestConnectedComponentd LabelToContourd "
           "RemoveSmallObjectsd DistanceTransformEDTd ComputeHoVerMapsd", **LABEL),
    *cases("MapLabelValued", {"orig_labels": [1, 2], "target_labels": [2, 5]},
           {"orig_labels": [1], "target_labels": [3], "dtype": np.int8}, **LABEL),
    *cases("LabelFilterd", {"applied_labels": 1}, **LABEL),
    *cases("LabelToMaskd", {"select_labels": [0]}, {"select_labels": [0], "merge_channels": True}),
    *cases("ForegroundMaskd", {"threshold": 0.5}, {"new_key_prefix": "mask_"}, **IMAGE),
    *cases("SobelGradientsd", {}, {"spatial_axes": 0, "new_key_prefix": "edge_"}, **LABEL),
    *cases("MeanEnsembled VoteEnsembled", {"output_key": "mean"}, keys=("image", "twin"),
           before=lambda: [T.CopyItemsd("image", names="twin")]),
    *cases("MeanEnsembled", {"output_key": "mean"}),
    *cases("Ensembled", {"ensemble": T.MeanEnsemble(), "output_key": "mean"}, keys=("label", "label")),
    *cases("ProbNMSd", {"spatial_dims": 2}, {"spatial_dims": 3, "box_size": 2},
           before=lambda: [T.DeleteItemsd("image"), T.SqueezeDimd("label")], **LABEL),
    *cases("MarchingCubesd", before=lambda: [T.ToTensord("label")], **LABEL),
    *cases("GenerateHeatmapd", {"sigma": 1.0, "ref_image_keys": "image"}, {"spatial_shape": Axes(8, 8, 8)},
           keys=("points",), extra=lambda rank: {"points": _points(rank)["points"][0]}),
]

UTILITIES = [
    *cases("EnsureChannelFirstd", {}, {"channel_dim": "no_channel"}, {"channel_dim": -1}, {"strict_check": False}),
    *cases("AsChannelLastd", {}, {"channel_dim": 1}),
    *cases("Transposed", {"indices": None}, {"indices": (0, 2, 1)}, {"indices": (0, 3, 1, 2)}),
    *cases("SqueezeDimd", {}, {"dim": None}, {"dim": 1}, **LABEL),
    *cases("SqueezeDimd", {"dim": -1}, {"dim": 3, "update_meta": False},
           before=lambda: [T.SpatialCropd(BOTH, roi_start=(0, 0, 2), roi_end=(9, 9, 3))]),
    *cases("SplitDimd", {}, {"keepdim": False}, {"output_postfixes": ["a", "b"]}, {"dim": -1, "list_output": True}),
    *cases("Decollated", before=lambda: [T.ToTensord("image")], **IMAGE),
    *cases("RepeatChanneld RemoveRepeatedChanneld", {"repeats": 2}, **IMAGE),
    *cases("AddCoordinateChannelsd", {"spatial_dims": (0, 1)}, {"spatial_dims": (2,)}),
    *cases("AddExtremePointsChanneld", {"label_key": "label"}, **IMAGE),
    *cases("CastToTyped", {}, {"dtype": (torch.float16, np.int64)}),
    *cases("EnsureTyped", {}, {"dtype": torch.int32, "track_meta": False}, {"data_type": "numpy"}),
    *cases("ToTensord", {}, {"dtype": torch.float64, "track_meta": False}),
    *cases("ToNumpyd", {}, {"dtype": np.uint8}),
    *cases("ToDeviced", {"device": "cpu"}),
    *cases("ToPILd", before=lambda: [T.SqueezeDimd("label"), T.CastToTyped("label", np.uint8)],
           after=lambda: [T.DeleteItemsd("label")], **LABEL),
    *cases("FlattenSequenced Identityd DataStatsd SimulateDelayd ApplyPendingd"),
    *cases("CopyItemsd", {}, {"times": 2, "names": ["a", "b", "c", "d"]}, {"names": ["copy", "label"]}),
    *cases("ConcatItemsd", {"name": "joined"}, {"name": "image", "dim": -1}),
    *cases("SelectItemsd DeleteItemsd", **LABEL),
    *cases("SelectItemsd", {}, {"allow_missing_keys": True}, keys=("image", "absent")),
    *cases("DeleteItemsd", {"use_re": True}, keys=("lab.*",)),
    *cases("DeleteItemsd", keys=("info.age",), extra=lambda rank: {"info": {"age": 3, "site": 1}}),
    *cases("FlattenSubKeysd", {}, {"sub_keys": ["map"], "prefix": "p", "delete_keys": False}, keys=("info",),
           extra=lambda rank: {"info": {"age": 3, "map": torch.ones(2, 3)}}),
    *cases("FromMetaTensord", {}, {"data_type": "numpy"}),
    *cases("ToMetaTensord", before=lambda: [T.FromMetaTensord(BOTH)]),
    *cases("BoundingRectd", {}, {"bbox_key_postfix": "box"}),
    *cases("IntensityStatsd", {"ops": ["mean"], "key_prefix": "s"}, **IMAGE),
    *cases("FgBgToIndicesd", {}, {"image_key": "image"}, **LABEL),
    *cases("ClassesToIndicesd", {"num_classes": 3}, {}, **LABEL),
    *cases("ApplyTransformToPointsd TransformPointsImageToWorldd TransformPointsWorldToImaged", {"refer_keys": "image"},
           keys=("points",), extra=_points),
    *cases("ConvertBoxToPointsd", keys=("boxes",),
           extra=lambda rank: {"boxes": torch.tensor([[1.0] * rank + [4] * rank])}),
    *cases("ConvertPointsToBoxesd", keys=("corners",),
           extra=lambda rank: {"corners": MetaTensor(torch.arange(2.0**rank * rank).reshape(1, -1, rank))}),
]
# fmt: on

CASES = [case for case in SPATIAL + CROPS_AND_PADS + INTENSITY + POST_PROCESSING + UTILITIES if hasattr(T, case.name)]
