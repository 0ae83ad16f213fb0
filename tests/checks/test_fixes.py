"""Follows the printed fix of each code's bad example, as a user would, and runs the result in real MONAI."""

import ast
import re

import monai
import monai.transforms as T
import numpy as np
import pytest
import torch
from checks.test_catalog import report_of
from monai.data import DataLoader, Dataset, decollate_batch
from pipeline_tools import KEYS, check, skip_without_its_reader

import voxlint
from voxlint.checks import catalog

CALL = r"(\w+\(.*\))"

# For each code: what to look for in the fix, the text of the example to replace, and what replaces it. In the last,
# \1 is the code that the fix spells out, and @ is the text that it replaces.
FOLLOWED = {
    "altered-label": ("take 'label' out of step 1", "Intensityd(keys)", "Intensityd('image')"),
    "angle-in-degrees": (r"write (\S+),", "range_x=20", r"range_x=\1"),
    "bad-file": ("correct the path", '"no/such/label.nii.gz"', "pair['label']"),
    "bad-voxels": (f"add {CALL} after loading", "[],", r"[T.\1],"),
    "batch-dtype": ("cast 'label' to one type", "dtype=dtype)", "@.float()"),
    "batch-size": (f"put {CALL} before step 1", "T.RandSpatialCropd", r"T.\1, @"),
    "batch-structure": ("in place of None", "None", "''"),
    "broadcast-target": ("make the label one-hot", "loader()", "loader(T.AsDiscreted('label', to_onehot=3))"),
    "broken-config": ("did you mean ('.*')", '"max"', r"\1"),
    "changed-in-place": ("start with data = dict", '    case["image"] =', "    case = dict(case)\n@"),
    "changed-reader": (r"pass (\S+) if", 'reader="ITKReader"', r"\1"),
    "class-without-output": (r"set (out_channels=\d)", "out_channels=2", r"\1"),
    "code-hangs": ("give its loops an end", "while not", "if not"),
    "crop-too-large": (f"put {CALL} before step 1", "load, ", r"@T.\1, "),
    "double-scaling": ("remove one of steps 1 and 2", 'T.ScaleIntensityd("image"), ', ""),
    "empty-label": ("ignore ('.*')", "voxels=True", r"@, ignore=\1"),
    "extra-axis": ("once only", ", T.EnsureChannelFirstd(keys)", ""),
    "factor-for-offset": ("such as (.*)", "scale_range=(0.9, 1.1)", r"\1"),
    "flat-image": ("for the values that it is given", "-175, 250", "500, 1300"),
    "forgetful-cache": ("move step 2 before step 1", 'T.RandFlipd("image"), T.Spacingd("image", 1.0)', "*[@][::-1]"),
    "frozen-randomness": (r"use (\w+),", "Lambdad", r"\1"),
    "inconsistent-spacing": ("put Orientationd before step 1", "*steps", "*steps[::-1]"),
    "integer-overflow": ("keep 'image' in float32", "CastToTyped(keys", "CastToTyped('label'"),
    "interpolated-label": ("in step 1, set (.*)", "(48, 48, 24)", r"@, \1"),
    "item-raises": (r"__len__ (return \d)", "return 5", r"\1"),
    "gpu-in-loader": (r"set (\S+)", "pin_memory=True", r"\1"),
    "label-encoding": (f"add {CALL} after loading", "[],", r"[T.\1],"),
    "label-leak": ("crop by the image", 'source_key="label"', "source_key='image'"),
    "loss-raises": (r"with (\S+) in MONAI", "softmax=True", r"@, \1"),
    "lost-class": ("as (CropForegroundd) does", "T.CenterSpatialCropd", r"T.\1(keys, 'label'), T.ResizeWithPadOrCropd"),
    "lost-geometry": ("move step 1 after step 2", 'T.ToNumpyd("image"), T.Spacingd("image", 2.0)', "*[@][::-1]"),
    "mirrored-border": (r"set (mode=\S+)", 'mode=("reflect", "constant")', r"\1"),
    "misaligned": ("add 'label' to step 1", 'RandFlipd("image"', "RandFlipd(keys"),
    "misleading-loss": ("minimise 1 minus the score", "1 - dice(output, label)", "1 - (@)"),
    "misplaced-threshold": (f"softmax, use {CALL};", "AsDiscrete(threshold=0.5)", r"\1"),
    "missing-key": ("did you mean ('.*')", '"imgae"', r"\1"),
    "network-raises": (r"in step 1, set (roi_size=\(.*?\))", "keys, 30", r"keys, \1"),
    "no-batch": ("or (drop_last=False)", "drop_last=True", r"\1"),
    "no-channel": (f"put {CALL} after step 0", "T.LoadImaged(keys)", r"@, T.\1"),
    "no-effect": ("did you mean ('.*')", '"imgae"', r"\1"),
    "no-gradient": ("set (include_background=True)", "(False,", r"(\1,"),
    "not-a-label": ("list the masks under 'label'", '"ct.nii.gz"', "mask('seg')"),
    "not-loaded": ("list 'label' in a LoadImaged", 'LoadImaged("image")', "LoadImaged(keys)"),
    "other-planes": ("set (.*)", "roi_size=(32, 32)", r"@, \1"),
    "out-of-memory": ("in one unit", '"image", 1.0', "'image', 1000.0"),
    "preprocessing-mismatch": ("from one list", 'T.ScaleIntensityd("image")', "window"),
    "racing-threads": ("leave use_thread_workers off", ", use_thread_workers=True", ""),
    "random-evaluation": ("remove it", ", T.RandFlipd(keys)], keys", "], keys"),
    "removed-transform": (r"use (\w+) with (\w+)=(\S+)", '"AddChanneld"', r"'\1', '\2': \3"),
    "repeated-case": ("list each case once", "(1, 2, 2)", "(1, 2)"),
    "repeated-draws": ("or pass (.*)", "num_workers=2", r"@, \1"),
    "scrambled-axes": ("use permute", "reshape(3, 32, 32)", "permute(2, 0, 1)"),
    "single-channel": ("set (argmax=False)", "argmax=True", r"\1"),
    "size-mismatch": ("add 'label' to step 1, and set (.*)", '"image", (32, 32, 16)', r"keys, (32, 32, 16), \1"),
    "skipped-resize": ("add 'label' to step 1, and set (.*);", '"image", (32, 32, 16)', r"keys, (32, 32, 16), \1"),
    "split-overlap": ("split the data once", "scans[2:]", "scans[3:]"),
    "stale-cache": ("give each pipeline its own", '(4, 4)), "cache"', '(4, 4)), "its own"'),
    "stale-indices": (
        "move step 1 to just before step 3",
        'T.ClassesToIndicesd("label", num_classes=3), T.SpatialPadd(keys, 48)',
        "*[@][::-1]",
    ),
    "step-raises": (r"write ('\w+') in place of 'bicubic'", '"bicubic"', r"\1"),
    "truncated-values": ("keep 'image' in a floating-point type", "CastToTyped(keys", "CastToTyped('label'"),
    "unexpected-class": (r"set (to_onehot=\d)", "to_onehot=2", r"\1"),
    "unexpected-shape": (f"end with {CALL}", "[load]", r"[load, T.\1]"),
    "unfixed-size": (f"end with {CALL}", "], keys", r", T.\1@"),
    "unflattened-patches": ("or pass (.*)", "DataLoader(patches", r"@, \1"),
    "unpicklable": (r"or set (\S+) and (\S+)", 'num_workers=1, multiprocessing_context="spawn"', r"\1, \2"),
    "validation-raises": ("the axes of the volume", "((32, 32))", "((32, 32, 32))"),
    "wrong-activation": ("as with (.*)", "to_onehot_y=True", r"@, \1"),
    "wrong-dataset": (r"make an instance: TensorDataset\(", "TensorDataset", "@(torch.zeros(4, 1, 8, 8))"),
    "wrong-inversion": ("or set (.*)", "nearest_interp=False", r"\1"),
    "wrong-object": (r"use (\w+)\(keys=", "ScaleIntensity()", r"\1(keys='image')"),
    "wrong-pairing": ("from the case's id", "(1, 10, 2)", "(1, 2, 10)"),
    "wrong-rank": ("-1 keeps an axis", "(32, 32)", "(32, 32, -1)"),
    "wrong-sampler": ("one weight or index for each", "[0.2, 0.8]", "@ * 3"),
    "wrong-score": ("by argmax", "T.Activations(softmax=True)", "T.AsDiscrete(argmax=True, to_onehot=3)"),
    "wrong-sharding": ("use one worker", "num_workers=2", "num_workers=1"),
}  # fmt: skip
# These hang on the machine, and test_catalog.py arranges them.
# The same for whole programs, without the "@".
FOLLOWED_IN_PROGRAMS = {
    "misplaced-prediction": (
        r"(?s)by the lines above.*\n  undo = (Invertd.*?)\n.*mask = (.*?)  #.*",
        'save(network(batch["image"])[0].argmax(0, keepdim=True))',
        r"pipeline = steps; undo = T.\1; "
        r'item = monai.data.decollate_batch({**batch, "pred": network(batch["image"])})[0]; save(\2)',
    ),
    "stale-gradient": (r"(zero_grad\(\)) after each step", "optimiser.step()", r"optimiser.step(); optimiser.\1"),
    "untrained-weights": (
        r"from the network's (parameters\(\)) after",
        "network = unet()",
        r"network = unet(); optimiser = torch.optim.Adam(network.\1)",
    ),
    "wrong-mode": (r"call (eval\(\)) on it", "dropout=0.2)", r"dropout=0.2).\1"),
}
OF_THE_MACHINE = ("beyond-gpu-memory", "internal-error", "missing-reader", "untested-version")


class User:
    """Runs an example with files in place of its Specs, and keeps the way to do for real what it checks."""

    def __init__(self, scans):
        self.scans, self.real_run = scans, None

    def file(self, shape, classes=None, spacing=(1, 1, 1), axcodes="RAS"):
        array = self.scans.image(shape) if classes is None else self.scans.mask(shape, classes[1:])
        affine = np.eye(4)
        affine[:3, :3] = affine[:3, ["RAS".index(code) for code in axcodes]] * spacing
        return self.scans.write(array, affine=affine)

    def report_of(self, example):
        names = {"Spec": self.file} | {name: self._recording(name) for name in REAL_RUNS}
        prelude = re.sub(r"from voxlint import .*", "", catalog.PRELUDE)
        *setup, last = ast.parse(prelude + example.replace('"label.nii.gz"', "pair['label']")).body
        exec(compile(ast.Module(setup, []), "<example>", "exec"), names)
        return eval(compile(ast.Expression(last.value), "<example>", "eval"), names)

    def _recording(self, name):
        def check(*given, **options):
            self.real_run = lambda: REAL_RUNS[name](*given, **options)
            return getattr(voxlint, name)(*given, **options)

        return check


def run_pipeline(steps, keys, cases, batch_size=2, expect=None, **_):
    pipeline = steps if isinstance(steps, T.Compose) else T.Compose(steps)
    cases = cases if isinstance(cases, list) else [cases] * 2
    for batch in DataLoader(Dataset(cases, pipeline), batch_size=batch_size):
        assert all(abs(batch[key].float()).max() < 1e6 for key in ("image", "label") if key in batch)
        assert "label" not in batch or not (batch["label"].float() % 1).any()
        assert all(batch[key].shape[1:] == shape for key, shape in (expect or {}).items())


def run_training(loader, model=None, loss=None, *, val_loader=None, inferer=None, post_pred=None, metric=None, **_):
    if model is None:
        return list(loader)
    batch = next(iter(loader))
    output = model(batch["image"])
    if loss:
        loss(output, batch["label"]).backward()
    if inferer:
        inferer(next(iter(val_loader))["image"], model)
    for item in decollate_batch({**batch, "pred": output}) if post_pred else ():
        if any(isinstance(step, T.MapTransform) for step in getattr(post_pred, "transforms", ())):
            post_pred(item)
        elif (prediction := post_pred(item["pred"])) is not None and metric:
            metric([prediction], [monai.networks.one_hot(item["label"], 3, dim=0)])


REAL_RUNS = {
    "check_pipeline": run_pipeline,
    "check_dataset": lambda data, **_: list(
        data if isinstance(data, torch.utils.data.DataLoader) else DataLoader(data, batch_size=2)
    ),
    "compare_pipelines": lambda first, second, *rest: [run_pipeline(steps, *rest, 1) for steps in (first, second)],
    "check_training": run_training,
}


def alarms(report):
    return {finding.code for finding in report.findings if finding.severity != "note"}


@pytest.mark.parametrize("code", FOLLOWED)
def test_following_the_fix_ends_the_finding_and_starts_no_other(code, scans, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    skip_without_its_reader(code)
    (sought, old, new), bad, user = FOLLOWED[code], catalog.explain(code).bad, User(scans)
    before = user.report_of(bad)
    fix = next(finding.fix for finding in before.findings if finding.code == code)
    found = re.search(sought, fix)
    assert found, fix
    assert old in bad
    after = user.report_of(bad.replace(old, found.expand(new).replace("@", old), 1))
    assert code not in [finding.code for finding in after.findings], after
    assert alarms(after) <= alarms(before), after
    if "check_bundle" not in bad and "cuda" not in bad:  # a bundle's check builds the real steps itself
        user.real_run()


@pytest.mark.parametrize("code", FOLLOWED_IN_PROGRAMS)
def test_following_the_fix_of_a_program_ends_its_finding(code, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    (pattern, old, new), example = FOLLOWED_IN_PROGRAMS[code], catalog.explain(code).bad
    (found,) = (finding for finding in report_of(example).findings if finding.code == code)
    fix = "\n".join([found.fix, *found.details])
    assert not alarms(report_of(example.replace(old, re.search(pattern, fix).expand(new))))


@pytest.mark.parametrize("code", sorted(set(catalog.codes()) - {*FOLLOWED, *FOLLOWED_IN_PROGRAMS, *OF_THE_MACHINE}))
def test_the_other_fixes_hold_no_code(code, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    fixes = [finding.fix for finding in report_of(catalog.explain(code).bad).findings if finding.code == code]
    assert not re.search(r"\w\(|\w=", " ".join(fixes)), "add it to FOLLOWED"


def test_the_channels_of_an_array_file_are_stated(scans, tmp_path):
    np.save(tmp_path / "mask.npy", np.eye(4, dtype=np.float32)[scans.mask((24, 22, 20))])
    case = {"image": scans.write(scans.image((24, 22, 20))), "label": tmp_path / "mask.npy"}
    report = check([T.LoadImaged(KEYS), T.Resized(KEYS, (8, 8, 8), mode="nearest")], [case])
    assert "channel_dim=3" in report.findings[0].fix
    assert report.repaired()(case)["label"].shape == (4, 8, 8, 8)
