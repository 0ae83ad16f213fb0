"""Whole set-ups on files, most with several faults, so that the snapshots show how findings are merged and ordered."""

import monai.transforms as T
import numpy as np
import pytest
from monai.data import ArrayDataset, CacheDataset, DataLoader, Dataset
from monai.inferers import SlidingWindowInferer
from monai.losses import DiceLoss
from pipeline_tools import KEYS, MODES, load
from torch import nn
from training_tools import CUBE, classifier, dice, one_hot, unet

from voxlint import check_dataset, check_pipeline, check_training, compare_pipelines

SHAPES = [(24, 22, 20), (26, 22, 18), (24, 20, 20), (22, 22, 22)]
SETUPS = {}


def setup(function):
    SETUPS[function.__name__] = function
    return function


def pairs(scans, **options):
    return [scans.pair(shape, **options) for shape in SHAPES]


def resize(keys=KEYS, size=CUBE, mode=("trilinear", "nearest-exact")):
    return T.Resized(keys, size, mode=mode)


def loader(cases, *steps, batch_size=2):
    return DataLoader(Dataset(cases, T.Compose(steps)), batch_size=batch_size)


def training(cases, steps, loss, model=None, **parts):
    """Both splits have the same steps."""
    held_out = loader(cases[2:], *steps, batch_size=1)
    return check_training(loader(cases[:2], *steps), model or unet(), loss, val_loader=held_out, **parts)


@setup
def sound_patch_training(scans):
    cases = pairs(scans)
    common = [load(), T.Spacingd(KEYS, 1.0, mode=MODES), T.ScaleIntensityd("image")]
    patches = [T.RandCropByPosNegLabeld(KEYS, "label", CUBE, num_samples=2), T.RandFlipd(KEYS, 0.5, 0)]
    return check_training(
        loader(cases[:2], *common, *patches),
        unet(),
        dice(),
        val_loader=loader(cases[2:], *common, batch_size=1),
        inferer=SlidingWindowInferer(CUBE),
        **one_hot(),
    )


@setup
def label_skips_the_resize(scans):
    steps = [load(), resize("image", mode="trilinear")]
    return training(pairs(scans), steps, DiceLoss(to_onehot_y=True), **one_hot())


@setup
def label_skips_the_resize_at_one_size(scans):
    cases = [scans.pair(), scans.pair()]
    return check_training(loader(cases, load(), resize("image", mode="trilinear")), unet(), DiceLoss(to_onehot_y=True))


@setup
def no_channel_axis(scans):
    cases = [scans.pair(shape) for shape in (CUBE, CUBE, (16, 16, 20), (16, 20, 16))]
    return training(cases, [T.LoadImaged(KEYS), T.RandFlipd(KEYS, 0.5, 0)], dice(), **one_hot())


@setup
def masks_of_255(scans):
    return training(pairs(scans, classes=(255,)), [load(), resize()], dice(), voxels=True, **one_hot())


@setup
def label_never_loaded(scans):
    steps = [load("image"), resize("image", mode="trilinear")]
    return check_training(loader(pairs(scans), *steps), unet(), dice())


@setup
def size_that_the_network_cannot_halve(scans):
    return training(pairs(scans), [load(), resize(size=(18, 18, 18))], DiceLoss(to_onehot_y=True), **one_hot())


@setup
def validation_unlike_training(scans):
    cases = pairs(scans)
    trained = loader(cases[:3], load(), T.ScaleIntensityd("image"), resize())
    held_out = loader(cases[2:], load(), resize(), T.RandFlipd(KEYS, 0.5, 0), batch_size=1)
    return check_training(trained, unet(), dice(), val_loader=held_out, **one_hot())


@setup
def classifier_with_a_class_too_many(scans):
    cases = [{"image": case["image"], "label": number} for number, case in enumerate(pairs(scans))]
    steps = [load("image"), resize("image", mode="trilinear")]
    return check_training(loader(cases, *steps), classifier(3), nn.CrossEntropyLoss())


@setup
def array_pipelines_without_a_channel(scans):
    cases = [scans.pair(CUBE), scans.pair(CUBE)]
    images, labels = ([case[key] for case in cases] for key in KEYS)
    dataset = ArrayDataset(images, T.Compose([T.LoadImage()]), labels, T.Compose([T.LoadImage()]))
    return check_training(DataLoader(dataset, batch_size=2), unet(), dice())


@setup
def array_pipeline_with_loose_sizes(scans):
    images = [case["image"] for case in pairs(scans)]
    return check_pipeline([T.LoadImage(), T.ScaleIntensity(), T.Spacing(1.5)], sample=images)


@setup
def several_faults_in_one_pipeline(scans):
    steps = [load(), T.Spacingd(KEYS, 1.5), T.NormalizeIntensityd(KEYS), T.RandRotated("image", 30, prob=0.5)]
    return check_pipeline(steps, KEYS, pairs(scans))


@setup
def misspelt_key(scans):
    steps = [load(), T.Resized(["image", "lable"], CUBE, mode=MODES, allow_missing_keys=True), T.ToTensord("imgae")]
    return check_pipeline(steps, KEYS, pairs(scans))


@setup
def flawed_files(scans):
    cases = pairs(scans)
    cases[1]["label"] = str(scans.folder / "absent.nii.gz")
    cases[2]["label"] = scans.write(np.zeros(SHAPES[2], np.uint8))
    steps = [load(), T.CropForegroundd(KEYS, "label"), resize()]
    return check_pipeline(steps, KEYS, cases, voxels=True)


@setup
def no_data(scans):
    return check_pipeline([load(), T.Spacingd(KEYS, (1, 1, 2)), T.RandSpatialCropd("image", CUBE)])


@setup
def cached_random_function(scans):
    noise = T.Lambdad("image", lambda image: image + np.random.rand())
    dataset = CacheDataset(pairs(scans), T.Compose([load(), noise, resize()]), num_workers=1, progress=False)
    return check_dataset(DataLoader(dataset, batch_size=2))


@setup
def evaluation_crops_by_the_label(scans):
    trained = [load(), T.Orientationd(KEYS, "LPS"), T.NormalizeIntensityd("image")]
    return compare_pipelines(trained, [load(), T.CropForegroundd(KEYS, "label")], KEYS, pairs(scans))


@pytest.mark.parametrize("name", SETUPS)
def test_the_report_on_a_setup_is_as_recorded(name, scans, assert_snapshot):
    assert_snapshot(f"setups/{name}", report=SETUPS[name](scans))
