"""User code whose outcome hangs on a draw, on several axes or on the voxels, beside what real runs give."""

import random
from itertools import permutations

import monai.transforms as T
import numpy as np
import pytest
import torch
from monai.data import list_data_collate
from pipeline_tools import KEYS, alarms, check, load, notes, watching
from torch.nn.functional import conv3d, interpolate, one_hot, pad

from voxlint import Spec
from voxlint.analysis import sampled_cases


def really_raises(steps, cases):
    """Whether some draw of the pipeline, or a batch of two of its cases, raises."""
    for seed in range(12):
        random.seed(seed)
        try:
            for batch in permutations([T.Compose(steps)(case) for case in cases], 2):
                list_data_collate(list(batch))
        except Exception:
            return True
    return False


def sometimes(change, chance=0.4):
    return lambda data: change(data) if random.random() > 1 - chance else data


def each(change):
    return lambda data: {key: change(data[key]) for key in KEYS}


def flipped(x):
    return np.flip(np.asarray(x), 1)


def as_tensors(data):
    return {key: torch.from_numpy(data[key]) for key in KEYS}


def coarser(x):
    return interpolate(interpolate(x[None], scale_factor=random.uniform(0.5, 1)), x.shape[1:])[0]


def with_slices(data):
    return {**data, "slices": torch.nonzero(data["label"][0].sum((0, 1))).ravel().tolist()}


# fmt: off
OUTCOMES = {
    "a slip in one branch": ([sometimes(each(lambda x: x[:, ::-1]))], "step-raises"),
    "a slip in a rare branch": ([sometimes(lambda data: data["image"].missing, 0.1)], "step-raises"),
    "no result in one branch": ([sometimes(lambda data: None), T.Identityd(KEYS)], "wrong-object"),
    "no result in a rare branch": ([sometimes(lambda data: None, 0.1), T.Identityd(KEYS)], "step-raises"),
    "a sound branch": ([sometimes(each(lambda x: x.flip(1)))], None),
    "a key in one branch": ([sometimes(lambda data: {**data, "flipped": True})], "batch-structure"),
    "a type in one branch": ([sometimes(each(np.asarray))], "batch-structure"),
    "a type in one branch, evened out": ([sometimes(each(np.asarray)), T.EnsureTyped(KEYS)], None),
    "an axis in one branch": ([sometimes(each(lambda x: x.max(-1).values))], "batch-size"),
    "a reversed view": ([each(flipped)], "batch-structure"),
    "a reversed view that is copied": ([each(lambda x: flipped(x).copy())], None),
    "a reversed view that MONAI converts": ([each(flipped), T.ToTensord(KEYS)], None),
    "a reversed view for torch": ([T.ToNumpyd(KEYS), sometimes(each(flipped)), as_tensors], "step-raises"),
    "a reversed view for a channel": ([each(flipped), T.EnsureChannelFirstd(KEYS, channel_dim=0)], "step-raises"),
    "a coarser copy of the image": ([T.Lambdad("image", coarser)], None),
    "a random filter": ([T.Lambdad("image", lambda x: conv3d(x, torch.randn(1, 1, 3, 3, 3), padding=1))], None),
}
# fmt: on


@pytest.mark.parametrize("name", OUTCOMES)
def test_an_outcome_that_hangs_on_a_draw(scans, name):
    (steps, code), cases = OUTCOMES[name], [scans.pair(), scans.pair()]
    assert really_raises([load(), *steps], cases) == (code is not None)
    found = {found for found, _ in alarms(check([load(), *steps], cases))}
    assert found == ({code} if code else set())


def test_a_small_random_turn_of_the_image_alone(scans):
    turn = T.Lambdad("image", T.RandRotate(range_z=0.3, prob=1.0))
    assert alarms(check([load(), turn], [scans.pair()])) == [("misaligned", 1)]


def test_a_small_random_shift_of_the_image_alone(scans):
    shift = T.Lambdad("image", lambda x: x.roll(random.randint(-2, 2), 1))
    assert alarms(check([load(), shift], [scans.pair()])) == [("misaligned", 1)]


def test_a_dtype_in_one_branch(scans):
    report = check([load(), sometimes(each(lambda x: x.double()))], [scans.pair()] * 2)
    assert [finding.code for finding in report.findings] == ["batch-dtype"]


def turn(data):
    turns = random.randrange(4)
    return {key: np.rot90(np.asarray(data[key]), turns, (1, 2)) for key in KEYS}


def specs(*shapes, classes=None):
    return [{"image": Spec(shape), "label": Spec(shape, classes=classes)} for shape in shapes]


@pytest.mark.parametrize(("shape", "found"), [((96, 64, 40), [("batch-size", 1)]), ((96, 96, 40), [])])
def test_quarter_turns_of_a_large_volume(shape, found):
    volumes = []
    steps = [load(), lambda data: volumes.append(data["image"].numel()) or turn(data), T.ToTensord(KEYS)]
    report, seen = watching(volumes, lambda: check(steps, specs(shape, shape)))
    assert alarms(report) == found
    assert max(seen) < np.prod(shape)


@pytest.mark.parametrize("first", [(40, 40, 24), (90, 80, 70)])
def test_a_crop_that_leaves_the_stand_ins_whole(first):
    def crop(data):
        return {key: value[:, :64, :64, :64] for key, value in data.items()}

    report = check([load(), crop], specs(first, (80, 96, 72)), batch_size=1)
    assert [report.shape("image", case)[1:] for case in (0, 1)] == [tuple(min(n, 64) for n in first), (64, 64, 64)]


def test_a_hole_that_is_too_large_only_for_the_stand_ins():
    def cut_out(data):
        start = random.randint(0, data["image"].shape[1] - 32)
        data["image"][:, start : start + 32] = 0
        return data

    assert check([load(), sometimes(cut_out, 0.1)], specs((96, 96, 64))).findings == []


def square(x):
    side = min(x.shape[1:3])
    return x[:, :side, :side]


SIZES = {
    "pad to a multiple": lambda x: pad(x, [width for n in x.shape[:0:-1] for width in (0, -n % 16)]),
    "crop to a multiple": lambda x: x[..., : x.shape[-1] // 8 * 8],
    "crop to even": lambda x: x[:, : x.shape[1] // 2 * 2],
    "crop to a square": square,
    "pad to a square": lambda x: pad(x, (0, 0, 0, max(x.shape[1:3]) - x.shape[2], 0, max(x.shape[1:3]) - x.shape[1])),
    "scale the short side": lambda x: interpolate(x[None], [n * 16 // min(x.shape[1:]) for n in x.shape[1:]])[0],
    "lay on its side": lambda x: x.transpose(1, 2) if x.shape[1] > x.shape[2] else x,
}


@pytest.mark.parametrize("first", [(32, 32, 16), (20, 40, 24)])
@pytest.mark.parametrize("name", SIZES)
def test_sizes_that_are_no_straight_line(name, first):
    shapes = [first, (36, 36, 20), (37, 30, 44), (33, 47, 17), (44, 41, 29)]
    report = check([load("image"), T.Lambdad("image", SIZES[name])], [{"image": Spec(s)} for s in shapes], batch_size=1)
    real = [SIZES[name](torch.zeros(1, *shape)).shape for shape in shapes]
    assert [report.shape("image", case) for case in range(len(shapes))] == real


@pytest.mark.parametrize("name", ["pad to a multiple", "crop to a square"])
def test_such_sizes_follow_an_example(name):
    steps = [load("image"), T.Resized("image", (-1, -1, 16)), T.Lambdad("image", SIZES[name])]
    assert [code for code, _ in alarms(check(steps, {"image": Spec((33, 33, 16))}))] == ["unfixed-size"]


@pytest.mark.parametrize(
    "pack",
    [
        lambda data: {"inputs": {"image": data["image"]}, "targets": [data["label"]]},
        lambda data: (data["image"] / 2, data["label"].long()),
        lambda data: data["image"],
        lambda data: {"profile": data["image"].sum((0, 1, 2))},
    ],
)
@pytest.mark.parametrize("depth", [20, 23])
def test_arrays_in_other_packaging(scans, pack, depth):
    steps, cases = [load(), pack], [scans.pair(), scans.pair((24, 22, depth))]
    assert really_raises(steps, cases) == (depth != 20)
    assert [code for code, _ in alarms(check(steps, cases))] == ["batch-size"] * (depth != 20)


def test_a_tuple_is_named_after_its_keys(scans):
    report = check([load(), lambda data: (data["label"][..., :4], data["image"][:, :8])], [scans.pair()])
    assert (report.shape("image"), report.shape("label")) == ((1, 8, 22, 20), (1, 24, 22, 4))


def test_a_list_whose_length_hangs_on_the_voxels(scans):
    assert alarms(check([load(), with_slices], [scans.pair()] * 2)) == [("batch-structure", 1)]
    assert check([load(), with_slices], [scans.pair()] * 2, batch_size=1)


def encode(*classes):
    return T.Lambdad("label", lambda x: one_hot(x[0].long(), *classes).permute(3, 0, 1, 2))


@pytest.mark.parametrize("voxels", [False, True])
def test_code_that_counts_the_classes(scans, voxels):
    full, lacking = scans.pair(classes=(1, 2, 3)), scans.pair(classes=(1, 2))
    report = check([load(), encode()], [full, full], voxels=voxels)
    assert (report.findings, report.shape("label")) == ([], (4, 24, 22, 20))
    assert [code for code, _ in alarms(check([load(), encode()], [full, lacking], voxels=voxels))] == ["batch-size"]


@pytest.mark.parametrize(("count", "voxels"), [(2, False), (2, True), (4, True)])
def test_code_that_knows_too_few_classes(scans, count, voxels):
    cases = [scans.pair(), scans.pair(classes=(1, 5)), scans.pair()]
    (finding,) = check([load(), encode(count)], cases, voxels=voxels).findings
    assert (finding.code, finding.cases) == ("step-raises", (1,))
    assert "Class values must be smaller" in finding.raises


def test_the_classes_of_a_spec_are_tried():
    def case(*classes):
        return specs((20, 20, 20), classes=classes)

    assert alarms(check([load(), encode(3)], case(0, 1, 4))) == [("step-raises", 1)]
    assert check([load(), encode(3)], case(0, 1, 2))
    assert check([load(), T.MapLabelValued("label", [4], [2]), encode(3)], case(0, 1, 4)).findings == []


def test_code_that_fails_on_an_empty_label(scans):
    def centre(data):
        return {**data, "first": int(torch.nonzero(data["label"])[0, 1])}

    report = check([load(), centre], [scans.pair(), scans.pair(classes=())], voxels=True)
    (finding,) = report.findings
    assert (finding.code, finding.severity, finding.cases) == ("empty-label", "error", (1,))
    assert "IndexError" in finding.raises


def test_a_lookup_by_file_name(scans):
    cases = [scans.pair() for _ in range(3)]
    ages = {case["image"]: 50 for case in cases[:2]}
    report = check([load(), lambda data: {**data, "age": ages[data["image"].meta["filename_or_obj"]]}], cases)
    assert [(finding.severity, finding.cases) for finding in report.findings] == [("error", (2,))]


def test_a_draw_among_files_is_said(scans):
    paths = list(scans.pair().values())
    report = check([lambda data: {"image": random.choice(data["paths"])}, load("image")], [{"paths": paths}])
    assert notes(report) == ["not-analysed"]


@pytest.mark.parametrize("name", ["pad to a multiple", "crop to a multiple"])
def test_a_large_volume_needs_no_large_stand_in(name):
    volumes, shapes = [], [(400 + n, 511 - 3 * n, 90 + 7 * n) for n in range(40)]
    step = T.Lambdad("image", lambda x: volumes.append(x.numel()) or SIZES[name](x))
    cases = [{"image": Spec(shape)} for shape in shapes]
    report, seen = watching(volumes, lambda: check([load("image"), step], cases, batch_size=1))
    real = [SIZES[name](torch.zeros(1, *shape, device="meta")).shape for shape in shapes]
    assert [report.shape("image", case) for case in range(len(shapes))] == real
    assert max(seen) < np.prod(shapes[0]) / 3


@pytest.mark.parametrize(
    ("on_image", "on_label", "read"),
    [
        (lambda x: x / 2, lambda x: x > 0, set()),
        (lambda x: x / 1000, lambda x: x > 0, {"image"}),
        (lambda x: x / 2, lambda x: x > 127, {"label"}),
    ],
)
def test_a_file_is_read_only_where_its_values_decide(scans, monkeypatch, on_image, on_label, read):
    keys, voxels_of = [], sampled_cases.voxels_of
    monkeypatch.setattr(sampled_cases, "voxels_of", lambda source: keys.append(source.key) or voxels_of(source))
    window = T.ScaleIntensityRanged("image", -175, 250, 0, 1, clip=True)
    steps, case = [load(), T.Lambdad("image", on_image), T.Lambdad("label", on_label), window], scans.pair()
    report, seen = watching(keys, lambda: check(steps, case, batch_size=1))
    assert set(seen) == read
    assert {key for finding in report.findings if finding.severity != "note" for key in finding.keys} == read
