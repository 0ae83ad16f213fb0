"""A fault in voxlint is never a plain OK, and never a finding against the user.

Functions all over the source are broken in turn. CI breaks a seeded share; ``VOXLINT_BREAK=all`` breaks every one.
"""

import ast
import gc
import os
import pkgutil
import random
import re
import sys
from contextlib import suppress
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from types import FunctionType

import monai.transforms as T
import pytest
import torch
from monai.data import CacheDataset, DataLoader, Dataset, PersistentDataset
from monai.inferers import SlidingWindowInferer
from monai.losses import DiceLoss
from monai.metrics import DiceMetric
from pipeline_tools import KEYS, load
from training_tools import unet

import voxlint
from voxlint import check_dataset, check_pipeline, check_training
from voxlint.runtime.pool import isolated
from voxlint.runtime.processes import can_fork

SOURCE = Path(voxlint.__file__).parent
SHARE = None if os.environ.get("VOXLINT_BREAK") == "all" else 25
ALWAYS = ("analysis/datasets/second_epoch.py", "readers/nibabel_images.py", "training/shapes_only.py")
KINDS = (AttributeError, TypeError, ValueError, KeyError, IndexError, RuntimeError)
MODES = ("bilinear", "nearest")


def own_steps(scans):
    def mirror(case):
        return {key: case[key].flip(1) for key in KEYS}

    steps = [load(), T.Orientationd(KEYS, "RAS"), T.Spacingd(KEYS, 1.5, mode=MODES), T.CropForegroundd(KEYS, "image")]
    steps += [mirror, T.Lambdad("image", lambda image: image / 300), T.ResizeWithPadOrCropd(KEYS, 16)]
    return partial(check_pipeline, steps, KEYS, [scans.pair(), scans.pair((26, 22, 20))], voxels=True)


def arrays_in_a_cache(scans):
    cases = [{"image": scans.image((12, 12, 8))[None] + n, "label": scans.mask((12, 12, 8))[None]} for n in range(2)]
    steps = T.Compose([T.ScaleIntensityd("image"), T.RandFlipd(KEYS, 0.5)])
    return partial(check_dataset, DataLoader(CacheDataset(cases, steps, progress=False), batch_size=2, num_workers=2))


def a_cache_on_disk(scans):
    dataset = PersistentDataset([scans.pair()], T.Compose([load(), T.RandFlipd(KEYS, 0.5)]), scans.folder / "cache")
    dataset[0]
    return partial(check_dataset, dataset)


def an_own_data_set(scans):
    class Scans(torch.utils.data.Dataset):
        def __init__(self):
            self.cases, self.steps = [scans.pair(), scans.pair()], T.Compose([load(), T.RandFlipd(KEYS, 0.5)])

        def __len__(self):
            return 2

        def __getitem__(self, index):
            item = self.steps(self.cases[index])
            return item["image"] * 2, item["label"].long()

    return partial(
        check_dataset, DataLoader(Scans(), batch_size=2, collate_fn=lambda items: torch.stack([x for x, _ in items]))
    )


def training(scans):
    def cases(*sizes):
        return [scans.pair(size, classes=(2, 1)) for size in sizes]

    common = [load(), T.ScaleIntensityRanged("image", 0, 250, 0, 1, clip=True)]
    patches = T.Compose([*common, T.RandCropByPosNegLabeld(KEYS, "label", (16, 16, 16), num_samples=2)])
    return partial(
        check_training,
        DataLoader(Dataset(cases((24, 22, 20), (26, 22, 20)), patches), batch_size=2, shuffle=True),
        unet(3),
        DiceLoss(to_onehot_y=True, softmax=True),
        val_loader=DataLoader(Dataset(cases((28, 22, 20)), T.Compose(common))),
        inferer=SlidingWindowInferer(16),
        post_pred=T.AsDiscrete(argmax=True, to_onehot=3),
        post_label=T.AsDiscrete(to_onehot=3),
        metric=DiceMetric(),
    )


@cache
def functions():
    """Those of voxlint's modules and classes, by their place in the source."""
    for module in pkgutil.walk_packages(voxlint.__path__, "voxlint."):
        with suppress(ImportError):  # a reader whose library is absent
            import_module(module.name.removesuffix(".__main__"))
    found = (each for each in gc.get_objects() if type(each) is FunctionType and "<" not in each.__code__.co_name)
    own = (each for each in found if each.__code__.co_filename.startswith(str(SOURCE)) and "<" not in each.__qualname__)
    return {f"{Path(f.__code__.co_filename).relative_to(SOURCE)}:{f.__code__.co_firstlineno}": f for f in own}


def called_by(check):
    codes = set()
    sys.setprofile(lambda frame, *_: codes.add(frame.f_code))
    report = check()
    sys.setprofile(None)
    assert report.ok and report.complete, str(report)
    return sorted(place for place, function in functions().items() if function.__code__ in codes)


def outcome_when_broken(check, place, kind):
    """What is wrong with the report, if anything."""
    function = functions()[place]
    original, free = function.__code__, ", ".join(function.__code__.co_freevars)
    text = f"def outer({free}):\n def broken(*_, **__):\n  {free}\n"
    text += f"  import sys; sys.was_broken = True; raise {kind.__name__}('broken')\n return broken"
    exec(compile(text, original.co_filename, "exec"), namespace := {})
    function.__code__ = namespace["outer"](*original.co_freevars).__code__
    try:
        report = check()
    except Exception as error:
        return None if "broken" in repr((error, error.__context__)) else f"raises {error!r}"
    finally:
        function.__code__ = original
    alarms = {finding.code for finding in report.findings if finding.severity != "note"}
    if alarms == {"internal-error"} and not report.complete:
        return None
    return (alarms or "OK") if hasattr(sys, "was_broken") else None


@pytest.mark.internal_error
@pytest.mark.skipif(not can_fork(), reason="each function is broken in a fork")
@pytest.mark.parametrize("set_up", [own_steps, arrays_in_a_cache, a_cache_on_disk, an_own_data_set, training])
def test_a_broken_function_is_an_internal_error(scans, set_up):
    check, draw = set_up(scans), random.Random(0)
    assert functions() and check()
    places = isolated(partial(called_by, check))
    assert len(places) > 150
    wrong = []
    for place in draw.sample(places, SHARE or len(places)) + [place for place in places if place.startswith(ALWAYS)]:
        kind = draw.choice(KINDS)
        if outcome := isolated(partial(outcome_when_broken, check, place, kind)):
            wrong.append(f"{kind.__name__} in {functions()[place].__qualname__}, {place}: {outcome}")
    assert not wrong, "\n".join(wrong)


def test_every_handler_that_catches_everything_asks_whose_fault_it_is():
    stops_a_program = r"self\._(stop|fail|end_child)\("  # whose ending then asks
    asks = re.compile(rf"require_theirs|is_own_fault|[iI]nternal_?[eE]rror|VOXLINT_DEBUG|{stops_a_program}")
    silent = []
    for file in SOURCE.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())) if file.parent.name != "runtime" else ():
            is_broad = isinstance(node, ast.ExceptHandler) and re.search(r"\bException\b", ast.unparse(node.type))
            hides = isinstance(node, ast.Call) and ast.unparse(node) == "suppress(Exception)"
            if hides or (is_broad and not asks.search(ast.unparse(node))):
                silent.append(f"{file.relative_to(SOURCE)}:{node.lineno}")
    assert silent == []
