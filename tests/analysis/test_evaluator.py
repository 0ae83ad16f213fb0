"""The evaluator of values, against MONAI's own output."""

import monai.transforms as T
import numpy as np
import pytest
import torch
from analysis.run_maker import run_of

from voxlint import register_rule
from voxlint.analysis.values.evaluator import Evaluator
from voxlint.model.history import VOXELS
from voxlint.training.labels import traced_rows

KEYS = ["image", "label"]
LOAD = T.LoadImaged(KEYS, ensure_channel_first=True)
CLASSES = (0, 1, 2, 4)


def columns(table):
    return {tuple(column) for column in np.asarray(table, float).reshape(len(table), -1).T.tolist()}


@pytest.mark.parametrize("shape", [(24, 22, 20), (24, 22)])
@pytest.mark.parametrize(
    "steps",
    [
        [T.ConvertToMultiChannelBasedOnBratsClassesd("label")],
        [T.MapLabelValued("label", [4], [3]), T.AsDiscreted("label", to_onehot=4)],
        [T.Lambdad("label", lambda label: label * 100), T.CastToTyped("label", torch.int8)],
        [T.Lambdad("label", lambda label: torch.cat([label == 1, label > 1]).float())],
    ],
)
def test_a_table_ends_as_the_real_label_does(scans, shape, steps):
    case = scans.pair(shape, classes=CLASSES[1:])
    traced = run_of(T.Compose([LOAD, *steps]), KEYS, [case]).first
    stored = np.repeat(CLASSES, VOXELS // len(CLASSES))[None]
    (table,) = Evaluator(traced, lambda *_: stored).tables(traced.ends[0].values["label"])
    assert columns(table) == columns(T.Compose([LOAD, *steps])(case)["label"])


@pytest.mark.parametrize(
    ("step", "classes"),
    [
        (T.OneOf([T.MapLabelValued("label", [2], [1]), T.MapLabelValued("label", [4], [1])]), CLASSES),
        (T.RandLambdad("label", lambda label: label * 0, prob=0.1), CLASSES),
        (T.Lambdad("label", lambda label: label[:, 1:].clamp(max=2)), (0, 1, 2)),
    ],
)
def test_the_loss_is_given_the_classes_of_every_branch_without_augmentation(scans, step, classes):
    run = run_of(T.Compose([LOAD, step]), KEYS, [scans.pair(classes=CLASSES[1:])])
    assert list(traced_rows(run, "label").rows) == [(value,) for value in classes]


def test_a_step_with_a_registered_rule_leaves_the_classes_unknown(scans):
    class Merge(T.MapTransform):
        def __call__(self, data):
            return {**data, "label": data["label"] > 0}

    register_rule(Merge, keeps_values=False)(lambda _, shape: shape)
    run = run_of(T.Compose([LOAD, Merge("label")]), KEYS, [scans.pair(classes=CLASSES[1:])])
    assert traced_rows(run, "label").rows == {}
