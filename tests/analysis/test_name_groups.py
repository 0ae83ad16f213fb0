"""The patients that the names of slices and patches give away."""

import hashlib
import random

import pytest

from voxlint.analysis.listing.parts import grouping


def verdict(names, by_patient, are_flat=True, folders=("all", "all")):
    """Whether the splits are sure to share a group, may share one, or share none."""
    names = list(names)
    if not by_patient:
        random.Random(0).shuffle(names)
    cut = len(names) * 4 // 5
    parts = zip(folders, (names[:cut], names[cut:]))
    found = grouping([{n: f"/data/{folder}/{name}" for n, name in enumerate(own)} for folder, own in parts], are_flat)
    if found is None or set(found.groups[0].values()).isdisjoint(found.groups[1].values()):
        return "none"
    return "sure" if found.is_sure else "may"


@pytest.mark.parametrize("folders", [("all", "all"), ("train", "val")])
@pytest.mark.parametrize(
    "form",
    [
        "case_{p:05}_slice_{i}.png",
        "case{p}slice{i}.npy",
        "site1_case_{p:03}_slice_{i}_0000.png",
        "TCGA_CS_49{p:02}_19960816_{i}.tif",
        "{p:03}/images/{i}.png",
        "volume-{p}_{i}_img.npy",
        "{p}_patch_{i}.png",
        "slice_{i}_case_{p}.png",
        "slide{p}_x{i}{p}0_y{i}00.png",
        "CNV-10160{p}-{i}.jpeg",
    ],
)
def test_parts_of_a_patient(form, folders):
    names = [form.format(p=patient, i=index) for patient in range(5) for index in range(8, 14)]
    assert verdict(names, by_patient=False, folders=folders) == "sure"
    assert verdict(names, by_patient=True, folders=folders) == "none"


@pytest.mark.parametrize(
    "form, expected",
    [
        ("ISIC_00{p}{i}.jpg", "none"),
        ("site{p}_case_{i}.png", "none"),
        ("CHNCXR_{p}{i}_0.png", "none"),
        ("1.2.84{p}.113654.2.55.{i}.dcm", "none"),
        ("centre{p}_{i}.png", "may"),
        ("{p}/{i}.png", "may"),
        ("images_00{p}/000{p}{i}.png", "may"),
        ("site_10{p}_{i}.png", "may"),
        ("IMG_201{p}0312_{i}.jpg", "may"),
    ],
)
def test_groups_that_need_not_be_patients(form, expected):
    names = [form.format(p=group, i=index) for group in range(5) for index in range(10, 16)]
    assert verdict(names, by_patient=False) == expected


def test_hashes_and_class_names_keep_no_pattern():
    hashes = [hashlib.sha1(bytes(n)).hexdigest()[:12] + ".png" for n in range(600)]
    classes = [f"{name}/{name} ({n}).png" for name in ("benign", "malignant", "normal") for n in range(30)]
    assert verdict(hashes, by_patient=False) == verdict(classes, by_patient=False) == "none"


def test_volumes_of_a_site_are_no_patches():
    names = [f"10{site}_{patient:03}.nii.gz" for site in range(5) for patient in range(6)]
    assert verdict(names, by_patient=False, are_flat=False) == "may"


def test_splits_that_number_their_own_cases():
    splits = [
        {n: f"/{folder}/case_{n // 4}_slice_{n % 4}.png" for n in range(count)}
        for folder, count in (("train", 20), ("val", 8))
    ]
    assert grouping(splits, True) is None
