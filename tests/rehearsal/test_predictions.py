"""Saved predictions, inverses that fail, and programs that have no weights yet."""

import random
import runpy
from pathlib import Path

import nibabel
import numpy as np
import pytest
import torch
from rehearsal.small_programs import marked

from voxlint import check_program


def test_saved_predictions(rehearsed):
    report = rehearsed("""
import SimpleITK
steps = T.Compose([T.LoadImaged("image", ensure_channel_first=True), T.Orientationd("image", "RAS")])
net.eval(); torch.set_grad_enabled(False)
for n, batch in enumerate(DataLoader(Dataset([{"image": f"image{n}.nii"} for n in range(2)], steps))):
    scan, logits = nibabel.load(f"image{n}.nii"), net(batch["image"])
    mask = logits.argmax(1)[0].numpy().astype("uint8")
    save = lambda voxels, affine=scan.affine: nibabel.Nifti1Image(voxels, affine).to_filename
    save(mask[::-1])(f"right{n}.nii")
    save(logits.softmax(1)[0, 1].numpy()[::-1])(f"probabilities{n}.nii")
    save(mask)(f"mirrored{n}.nii")  # mirrored
    save(mask[::-1], np.eye(4))(f"bare{n}.nii")  # no affine
    save(mask[::-1])("one.nii")  # one path
    save(logits.sigmoid()[0, 1].numpy().astype("uint8"))(f"cast{n}.nii")  # cast
    SimpleITK.WriteImage(SimpleITK.GetImageFromArray(mask[1:]), f"itk{n}.nii")  # another shape
save(net(steps({"image": "image3.nii"})["image"][None]).argmax(1)[0].numpy().astype("uint8"))("alone.nii")  # no loader
""")
    faults = ["another shape", "cast", "mirrored", "no affine", "no loader", "one path"]
    assert marked(report) == [(fault, "misplaced-prediction") for fault in faults]


def test_a_background_that_is_given_a_number_is_no_mask(rehearsed):
    report = rehearsed("""
steps = T.Compose([T.LoadImaged("image", ensure_channel_first=True)])
net.eval(); torch.set_grad_enabled(False)
for batch in DataLoader(Dataset([{"image": "image0.nii"}], steps)):
    regions = net(batch["image"])[0].sigmoid().numpy() > 0.5
    classes = np.where(regions[0], 1, np.where(regions[1], 2, 0)).astype("uint8")
    save = lambda voxels: nibabel.Nifti1Image(voxels, nibabel.load("image0.nii").affine).to_filename
    save(classes)("classes.nii")
    save(np.pad(regions[0, 1:-1], ((1, 1), (0, 0), (0, 0))).astype("uint8"))("background.nii")
    save(classes[::-1])("mirrored.nii")  # mirrored
""")
    assert marked(report) == [("mirrored", "misplaced-prediction")]
    assert dict(report.parts)["saved files"].startswith("3 predictions")


def test_a_crop_around_the_body_that_is_resized_back(rehearsed):
    report = rehearsed("""
ct, affine = np.random.default_rng(0).normal(-1000, 5, (56, 48, 24)), np.diag([-1, -1, 2, 1.0])
ct[8:48, 8:39, 2:22] += 1040
ct[22:34, 18:28, 8:15] += 200
nibabel.save(nibabel.Nifti1Image(ct, affine), "ct.nii")
window = T.ScaleIntensityRanged("image", -175, 250, 0, 1, clip=True)
crop = [T.CropForegroundd("image", "image"), T.Resized("image", (32, 32, 16))]
steps = T.Compose([T.LoadImaged("image", ensure_channel_first=True), window, *crop])
net.eval(); torch.set_grad_enabled(False)
for batch in DataLoader(Dataset([{"image": "ct.nii"}], steps)):
    logits = net(batch["image"])
    save = lambda scores, at=affine: nibabel.Nifti1Image(scores.argmax(0).numpy().astype("uint8"), at).to_filename
    undone = T.Invertd("pred", steps, "image")(decollate_batch({**batch, "pred": logits})[0])["pred"]
    save(undone)("right.nii")
    save(torch.nn.functional.interpolate(logits, ct.shape, mode="trilinear")[0])("stretched.nii")  # stretched
    save(undone, np.abs(affine))("turned.nii")  # direction
""")
    assert marked(report) == [("direction", "misplaced-prediction"), ("stretched", "misplaced-prediction")]
    assert by_comment(report)["direction"].message.endswith("another direction")


def by_comment(report):
    return {finding.source.partition("# ")[2]: finding for finding in report.findings if finding.severity != "note"}


def test_scans_that_are_read_by_hand_and_arrays(rehearsed):
    report = rehearsed("""
from PIL import Image
net.eval(); torch.set_grad_enabled(False)
for n in range(2):
    scan, truth = nibabel.load(f"image{n}.nii"), nibabel.load(f"label{n}.nii").get_fdata()
    image = torch.from_numpy(scan.get_fdata()[::-1].copy()).float()[None, None]
    logits = sliding_window_inference(image, 4, 3, net)
    mask = logits.argmax(1)[0].numpy().astype("uint8")
    nibabel.save(nibabel.Nifti1Image(mask[::-1], scan.affine), f"right{n}.nii")
    nibabel.save(nibabel.Nifti1Image(mask, scan.affine), f"mirrored{n}.nii")  # mirrored
    np.save(f"right{n}", mask[::-1])
    np.savez_compressed(f"reversed{n}", mask[::-1].T)
    np.save(f"cached{n}.npy", logits.softmax(1)[0, 1].numpy())
    np.save(f"counts{n}.npy", np.zeros((2, 2, 2), int))
    np.save(f"mirrored{n}.npy", mask)  # mirrored array
    Image.fromarray(255 * mask[:, :, 5]).save(f"preview{n}.png")
    slices = [net(image[..., z].unsqueeze(-1).expand(-1, -1, -1, -1, 2))[..., 0].argmax(1)[0] for z in range(12)]
    nibabel.save(nibabel.Nifti1Image(np.stack(slices, -1).astype("uint8"), np.eye(4)), f"bare{n}.nii")  # no affine
""")
    assert marked(report) == [(fault, "misplaced-prediction") for fault in ("mirrored", "mirrored array", "no affine")]


INVERTING = """
net.eval(); torch.set_grad_enabled(False)
def predicted(*last):
    resize = T.Resized("image", (8, 8, 8), mode="trilinear")
    steps = T.Compose([T.LoadImaged("image", ensure_channel_first=True), resize, *last])
    for batch in DataLoader(Dataset([{"image": "image0.nii"}], steps)):
        return steps, {**batch, "pred": net(batch["image"])}
def save(item):
    return nibabel.Nifti1Image(np.asarray(item["pred"]).argmax(0).astype("uint8"), np.eye(4)).to_filename
"""


def test_an_inverse_that_does_nothing_is_explained_with_lines_that_work(rehearsed, tmp_path):
    report = rehearsed(
        INVERTING
        + """
steps, batch = predicted()
item = decollate_batch(batch)[0]
save(T.Invertd("pred", steps, "image")({**item, "pred": item["pred"].as_tensor()}))("a.nii")  # plain
save(T.Invertd("pred", steps, "img")(item))("b.nii")  # key
"""
    )
    found = by_comment(report)
    assert "is a plain tensor" in found["plain"].details[0] and "the batch has no 'img'" in found["key"].details[0]
    assert found["key"].fix == "set orig_keys='image'"

    lines = "\n".join(line[2:] for line in found["key"].details[2:])
    mended = rehearsed(
        INVERTING + "from monai.transforms import *\nsteps, batch = predicted()\n"
        f"output, folder = batch['pred'], 'out'\n{lines}"
    )
    assert mended.ok and dict(mended.parts)["saved files"] == "1 prediction held against the scans"

    assert "data:image/png" in report._repr_html_()
    assert "data:image/png" in report.save(tmp_path / "own.html", redact=False).read_text()
    assert "data:image/png" not in report.save(tmp_path / "shared.html").read_text()


@pytest.mark.parametrize(
    ("last", "given", "cause"),
    [('T.ToTensord("image")', "decollate_batch(batch)[0]", "no record of the steps"), ("", "batch", "given a batch")],
)
def test_an_inverse_that_raises_is_explained(rehearsed, last, given, cause):
    report = rehearsed(f'{INVERTING}steps, batch = predicted({last})\nT.Invertd("pred", steps, "image")({given})')
    (error,) = [finding for finding in report.findings if finding.code == "program-raises"]
    assert cause in error.details[0] and any("Invertd(" in line for line in error.details)
    assert ("  # with no ToTensord in steps" in error.details) == bool(last)


def test_faults_after_an_inverse_that_has_worked(rehearsed):
    report = rehearsed(
        INVERTING
        + """
steps, batch = predicted()
def saved(name, *post):
    return T.Compose([*post, T.SaveImaged("pred", output_postfix=name, print_log=False)])
argmax, undo = T.AsDiscreted("pred", argmax=True), T.Invertd("pred", steps, "image", nearest_interp=False)
saved("right", undo, argmax)(decollate_batch(batch)[0])
save(undo(decollate_batch(batch)[0]))("header.nii")  # header
saved("blurred", argmax, undo)(decollate_batch(batch)[0])  # fractions
"""
    )
    found = by_comment(report)
    assert found.keys() == {"header", "fractions"} and dict(report.parts)["saved files"].startswith("3 predictions")
    assert "after Invertd, not with" in found["header"].fix and "between its classes" in found["fractions"].message


def test_inference_is_tried_on_every_case_and_compared_with_training(rehearsed):
    odd = rehearsed("""
nibabel.save(nibabel.Nifti1Image(np.zeros((13, 16, 12)), np.eye(4)), "image19.nii")
nibabel.save(nibabel.Nifti1Image(np.zeros((13, 16, 12)), np.eye(4)), "label19.nii")
net = monai.networks.nets.UNet(3, 1, 2, (2, 4, 4), (2, 2)).eval(); torch.set_grad_enabled(False)
for batch in loader([*range(6)] * 3 + [19]):
    net(batch["image"])
""")
    assert [finding.cases for finding in odd.findings if finding.code == "network-raises"] == [(18,)]

    other = rehearsed("""
fit(net, optimiser, loader(range(2), T.ScaleIntensityd("image")))
steps = T.Compose([T.LoadImaged("image", ensure_channel_first=True), T.NormalizeIntensityd("image")])  # other
net.eval()(steps({"image": "image3.nii"})["image"][None])
""")
    assert marked(other) == [("other", "preprocessing-mismatch")]


def test_inference_goes_on_without_its_weights(rehearsed):
    report = rehearsed(
        """
checkpoint = torch.load("best.pt", map_location="cuda")
print(f"epoch {checkpoint['epoch'] + 1}, best {checkpoint['best']:.3f}")
net.load_state_dict({key.removeprefix("module."): held for key, held in checkpoint["state_dict"].items()})"""
        + INVERTING
        + 'save(decollate_batch(predicted()[1])[0])("a.nii")  # not undone'
    )
    assert marked(report) == [("not undone", "misplaced-prediction")]
    assert "missing-weights" in [finding.code for finding in report.findings] and not report.complete


@pytest.mark.parametrize(
    ("text", "codes"),
    [
        ("net.load_state_dict(torch.load('a.pt'))  # it\nfit(net, optimiser, loader([0]))", [("it", "program-raises")]),
        ("mean = 2 * torch.load('mean.pt')  # it\nloader([0])", [("it", "program-raises")]),
        ("try: net.load_state_dict(torch.load('a.pt'))\nexcept OSError: pass\nfit(net, optimiser, loader([0]))", []),
    ],
)
def test_any_other_missing_file_is_as_in_a_real_run(rehearsed, text, codes):
    report = rehearsed(text)
    assert marked(report) == codes and "missing-weights" not in [finding.code for finding in report.findings]


DRAWN = """\
import nibabel, numpy as np, torch, monai.transforms as T
from monai.data import DataLoader, Dataset, decollate_batch
torch.set_grad_enabled(False)
net = torch.nn.Conv3d(1, 2, 1).eval()  # finds what is brighter than 50
net.weight.copy_(torch.tensor([-1, 1]).view(2, 1, 1, 1, 1)); net.bias.copy_(torch.tensor([50, -50]))
scan = nibabel.load("scan.nii")
def predict(*chain):
    steps = T.Compose([T.LoadImaged("image", ensure_channel_first=True), *chain])
    for batch in DataLoader(Dataset([{"image": "scan.nii"}], steps)):
        item = decollate_batch({**batch, "pred": net(batch["image"])})[0]
        return item["pred"].argmax(0, True), T.Invertd("pred", steps, "image")(item)["pred"].argmax(0, True)
def file(mask, affine):
    return nibabel.Nifti1Image(mask[0].numpy().astype("uint8"), np.asarray(affine)).to_filename
def resized(mask):
    return torch.nn.functional.interpolate(mask[None].float(), scan.shape, mode="nearest-exact")[0]
"""
STEPS = [
    'T.Orientationd("image", "RAS")',
    'T.Spacingd("image", (1.3, 1.3, 1.7))',
    'T.CropForegroundd("image", "image", select_fn=lambda x: x > 50, margin=2)',
    'T.Resized("image", (24, 28, 20))',
    'T.Flipd("image", 1)',
    'T.Rotate90d("image", 2)',
    'T.Lambdad("image", lambda x: x.clamp(0, 100))',
]
WAYS = [
    "file(undone, undone.affine)",
    "file(undone, np.eye(4))",
    "file(mask, mask.affine)",
    "file(mask, scan.affine)",
    "file(resized(mask), scan.affine)",
    "file(undone.flip(3), scan.affine)",
]


@pytest.mark.parametrize("seed", [0, 1])
def test_drawn_chains_and_ways_of_saving_agree_with_a_real_run(project, seed):
    draws, truth, affine = random.Random(seed), np.zeros((36, 40, 28), bool), np.diag([-1, -1, 2, 1.0])
    truth[3:15, 4:17, 3:12] = truth[3:8, 4:8, 12:15] = True
    affine[:3, 3] = 7, -20, 11
    nibabel.save(nibabel.Nifti1Image(np.random.default_rng(seed).normal(100 * truth, 3), affine), "scan.nii")
    lines = []
    for chain in range(10):
        lines.append(f"mask, undone = predict({', '.join(draws.sample(STEPS, draws.randint(1, 3)))})")
        lines += [f'{way}("saved_{chain}_{n}.nii")  # saved_{chain}_{n}.nii' for n, way in enumerate(WAYS)]
    program = project("predict.py", DRAWN + "\n".join(lines))
    flagged = {comment for comment, code in marked(check_program(program)) if code == "misplaced-prediction"}

    def overlap(path):
        saved = nibabel.load(path)
        if saved.shape != truth.shape or not np.allclose(saved.affine, affine, atol=0.01):
            return 0
        return 2 * (saved.get_fdata() * truth).sum() / (saved.get_fdata().sum() + truth.sum())

    with torch.enable_grad():  # which the program switches off
        runpy.run_path(str(program))
    overlaps = {path.name: overlap(path) for path in Path().glob("saved_*")}
    assert len(overlaps) == 60 and 10 <= len(flagged) < 60
    assert flagged == {name for name, dice in overlaps.items() if dice < 0.7}, "\n".join(lines)
