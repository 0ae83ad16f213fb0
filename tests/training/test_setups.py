"""Set-ups of the kinds that public training scripts and bug reports show. Errors and real crashes must agree."""

from functools import partial
from inspect import signature

import monai.transforms as T
import numpy as np
import pytest
import torch
from monai import losses as L
from monai import metrics as M
from monai.data import ArrayDataset, DataLoader, pad_list_data_collate
from monai.inferers import PatchInferer, SimpleInferer, SliceInferer, SlidingWindowInferer, SlidingWindowSplitter
from monai.inferers import sliding_window_inference as sliding
from monai.networks import nets
from torch import nn
from torch.nn import functional as F
from training_tools import (
    CUBE,
    KEYS,
    Then,
    case,
    classes,
    classifier,
    codes,
    dice,
    loader,
    mask,
    one_hot,
    real_error,
    scans,
    unet,
)

from voxlint import check_training


def train(samples=None, model=None, loss=None, *steps, **options):
    return {"loader": loader(samples, *steps, **options), "model": model or unet(), "loss": loss}


def valid(samples=None, model=None, loss=None, *steps, held_out=None, **parts):
    val_loader = loader(held_out or samples, *steps, batch_size=1)
    return {**train(samples, model, loss, *steps), "val_loader": val_loader, **parts}


def soft_dice(probabilities, target, smooth=1.0):
    overlap = (probabilities * target).flatten(1).sum(1)
    return 1 - ((2 * overlap + smooth) / (probabilities.flatten(1).sum(1) + target.flatten(1).sum(1) + smooth)).mean()


def dice_after(activation):
    def loss(output, label):
        target = F.one_hot(label[:, 0].long(), output.shape[1]).movedim(-1, 1)
        return soft_dice(activation(output).flatten(0, 1), target.flatten(0, 1))

    return loss


def swin():
    size = {"img_size": 64} if "img_size" in signature(nets.SwinUNETR.__init__).parameters else {}
    options = {"feature_size": 12, "depths": (1,) * 4, "spatial_dims": 2, "use_checkpoint": True}
    return nets.SwinUNETR(in_channels=1, out_channels=2, **options, **size)


def volume_weighted_dice(output, label):
    target = F.one_hot(label[:, 0].long(), 2).movedim(-1, 1)
    weights, probabilities = 1 / target.sum((0, 2, 3, 4)) ** 2, output.softmax(1)
    overlap, total = (
        (weights * part.sum((0, 2, 3, 4))).sum() for part in (probabilities * target, probabilities + target)
    )
    return 1 - 2 * overlap / total


def each_head(outputs, label, loss=dice()):  # noqa: B008
    return sum(loss(F.interpolate(head, label.shape[2:], mode="trilinear"), label) for head in outputs)


def regions_inside(output, label):
    target = torch.cat([label > 0, (label == 1) | (label == 4), label == 4], 1).float()
    return L.DiceLoss(sigmoid=True)(output, target)


def flips(image, network):
    return (network(image).softmax(1) + network(image.flip(2)).flip(2).softmax(1)) / 2


def ends_in(activation, channels=2):
    return nn.Sequential(unet(channels), activation)


def indices(loss):
    return lambda output, label: loss(output, label.squeeze(1).long())


def binary(**parts):
    return valid(None, unet(1), L.DiceLoss(sigmoid=True), **{"post_pred": CUT, "metric": M.DiceMetric(), **parts})


def softmax_and(**parts):
    return valid(classes(1, 2), unet(3), dice(), **{**one_hot(3), **parts})


def brats(loss, **parts):
    steps = T.ConvertToMultiChannelBasedOnBratsClassesd("label"), T.CastToTyped("label", torch.float32)
    return valid(classes(2, 1, 4), unet(3), loss, *steps, **parts)


def grades(**parts):
    parts = {"post_pred": T.Activations(softmax=True), "post_label": T.AsDiscrete(to_onehot=3), **parts}
    return valid(scans(0, 1, 2, 1), classifier(3), nn.CrossEntropyLoss(), **{"metric": M.ROCAUCMetric(), **parts})


def restoration(model, loss, *steps, **parts):
    samples = [{**sample, "label": sample["image"].copy()} for sample in classes(1)]
    return valid(samples, model, loss, *steps, **parts)


class Tuples(torch.utils.data.Dataset):
    def __init__(self, *values):
        self.values = values

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return torch.rand(1, *CUBE), torch.from_numpy(mask(CUBE, self.values)).long()


def plain(dataset, model, loss):
    return {"loader": torch.utils.data.DataLoader(dataset, batch_size=2), "model": model, "loss": loss}


def arrays(count):
    samples = classes(1, 2)
    dataset = ArrayDataset(
        [s["image"] for s in samples], T.ScaleIntensity(), [s["label"] for s in samples], T.ToTensor()
    )
    return {"loader": DataLoader(dataset, batch_size=2), "model": unet(count), "loss": dice()}


def flat_head(features):
    return nn.Sequential(nn.Conv3d(1, 2, 3, 2, 1), nn.Flatten(), nn.Linear(features, 2))


def renamed(items):
    return tuple(torch.stack([torch.as_tensor(item[key]) for item in items]) for key in KEYS)


class MakesItsGrid(nn.Module):
    def __init__(self):
        super().__init__()
        self.network, self.scale = unet(in_channels=2), torch.ones(1)

    def forward(self, image):
        ramp = torch.linspace(0, 1, image.shape[-1]).to(image.device).expand_as(image)
        return self.network(torch.cat([image * self.scale, ramp], 1))


CUT = T.Compose([T.Activations(sigmoid=True), T.AsDiscrete(threshold=0.5)])
CE, BCE = nn.CrossEntropyLoss(), nn.BCEWithLogitsLoss()
SIGMOIDS = L.DiceLoss(include_background=False, to_onehot_y=True, sigmoid=True)
ODD = [case((20, 18, 17)), case((16, 20, 24))]
AGES = [np.float32([age]) for age in (31, 45, 58, 70)]
DS = partial(nets.SegResNetDS, 3, 4, 1, 2, blocks_down=(1, 1, 1), dsdepth=2)

FAULTY = {
    "network-raises": {
        "four sequences into one channel": lambda: train(classes(1, channels=4)),
        "volumes into a 2D network": lambda: train(None, unet(spatial_dims=2)),
        "slices into a 3D network": lambda: train([case((16, 16))] * 2),
        "a random size": lambda: train(
            [case((24,) * 3)] * 8, None, None, T.RandSpatialCropd(KEYS, 16, random_size=True), batch_size=1
        ),
        "a linear head for another size": lambda: train(scans(0, 1), flat_head(128), CE),
        "UNETR built for another size": lambda: train(None, nets.UNETR(1, 2, 32, 4, 12, 12, 2), dice()),
        "uint8 pictures": lambda: train(
            None, None, None, T.ScaleIntensityd("image", 0, 255), T.CastToTyped("image", torch.uint8)
        ),
        "float64 into DenseNet": lambda: train(scans(0, 1), classifier(), CE, T.CastToTyped("image", torch.float64)),
        "an argmax at its end": lambda: train(None, Then(unet(), lambda x: x.argmax(1, keepdim=True).float()), BCE),
        "a sigmoid changed in place": lambda: train(None, Then(unet(1), lambda x: x.sigmoid().mul_(2)), BCE),
        "an output rounded up": lambda: train([case((15, 16, 16))] * 2, nets.UNet(3, 1, 2, (4, 8), (2,)), dice()),
        "padded to the largest of a batch": lambda: train(
            [ODD[0], case((16, 16, 16))], collate_fn=pad_list_data_collate
        ),
        "a collate that makes tuples": lambda: train([case((18,) * 3)] * 2, collate_fn=renamed),
    },
    "loss-raises": {
        "one-hot twice": lambda: train(None, None, dice(), T.AsDiscreted("label", to_onehot=2)),
        "cross entropy on a channel axis": lambda: train(None, None, CE),
        "BCELoss on logits": lambda: train(None, unet(1), nn.BCELoss()),
        "BCE on whole numbers": lambda: train(scans(0, 1), classifier(1), BCE),
        "weights for too few classes": lambda: train(
            classes(1, 2), unet(3), indices(nn.CrossEntropyLoss(torch.ones(2)))
        ),
        "no reduction": lambda: train(None, None, dice(reduction="none")),
        "a threshold inside": lambda: train(None, unet(1), lambda x, y: soft_dice((x > 0).float(), y)),
        "the VAE's pair": lambda: train(
            None, nets.SegResNetVAE(CUBE, init_filters=8, blocks_down=(1, 1), blocks_up=(1,)), dice()
        ),
        "a squeeze on the last batch": lambda: train(scans(0.0, 1.0, 1.0), Then(classifier(1), torch.squeeze), BCE),
        "Python floats against float32": lambda: train(
            scans(1.5, 2.5), Then(classifier(1), torch.flatten), lambda x, y: F.binary_cross_entropy(x.sigmoid(), y / 3)
        ),
        "a window too large for the patch": lambda: restoration(unet(1), L.SSIMLoss(3, win_size=21)),
    },
    "class-without-output": {
        "a mask of 0 and 255": lambda: train(classes(255), None, dice()),
        "BraTS classes as they are stored": lambda: train(classes(2, 1, 4), unet(4), dice()),
        "grades counted from one": lambda: train(scans(1, 2, 3, 1), classifier(3), CE),
        "a tumour class under one sigmoid": lambda: train(classes(1, 2), unet(1), L.DiceLoss(sigmoid=True)),
        "255 under BCE": lambda: train(classes(255), unet(1), BCE),
        "only in validation": lambda: valid(None, None, dice(), held_out=classes(1, 2), **one_hot()),
        "a class that a loop leaves out": lambda: train(
            classes(1, 2), None, lambda x, y: sum(soft_dice(x.sigmoid()[:, n], y[:, 0] == n) for n in range(2))
        ),
        "tuples of a plain data set": lambda: plain(Tuples(1, 2), unet(), CE),
        "an array data set": lambda: arrays(2),
        "without a loss": lambda: train(classes(1, 2, 3)),
    },
    "wrong-activation": {
        "DiceCE without a softmax": lambda: train(None, None, L.DiceCELoss(to_onehot_y=True)),
        "DiceFocal without a sigmoid": lambda: train(None, unet(1), L.DiceFocalLoss()),
        "Tversky on logits": lambda: train(None, unet(1), L.TverskyLoss()),
        "generalised Dice on logits": lambda: train(None, None, L.GeneralizedDiceLoss(to_onehot_y=True)),
        "a hand-written Dice on logits": lambda: train(None, unet(1), soft_dice),
        "a softmax asked of one channel": lambda: train(None, unet(1), L.DiceLoss(softmax=True)),
        "a sigmoid before BCEWithLogits": lambda: train(None, ends_in(nn.Sigmoid(), 1), BCE),
        "a softmax before cross entropy": lambda: train(scans(0, 1), nn.Sequential(classifier(), nn.Softmax(1)), CE),
        "a softmax before DiceCE": lambda: train(None, ends_in(nn.Softmax(1)), L.DiceCELoss(to_onehot_y=True)),
        "a sigmoid before FocalLoss": lambda: train(None, ends_in(nn.Sigmoid(), 1), L.FocalLoss()),
        "a ReLU before a sigmoid": lambda: train(None, ends_in(nn.ReLU(), 1), L.DiceLoss(sigmoid=True)),
        "NLL on logits": lambda: train(scans(0, 1), classifier(), nn.NLLLoss()),
        "NLL on a softmax": lambda: train(scans(0, 1), nn.Sequential(classifier(), nn.Softmax(1)), nn.NLLLoss()),
        "a softmax over the last axis": lambda: train(None, ends_in(nn.Softmax(-1)), L.DiceLoss(to_onehot_y=True)),
        "a softmax over the batch in the loss": lambda: train(None, None, dice_after(lambda x: x.softmax(0))),
        "a softmax over a batch of one": lambda: train(None, None, dice_after(lambda x: x.softmax(0)), batch_size=1),
        "a softmax over the last axis in one term": lambda: train(
            None, None, lambda x, y: dice_after(lambda x: x.softmax(-1))(x, y) + indices(CE)(x, y)
        ),
        "a softmax over flattened voxels": lambda: train(
            None, None, dice_after(lambda x: x.flatten(2).softmax(-1).view_as(x))
        ),
        "a softmax over the batch, written out": lambda: train(
            None, None, dice_after(lambda x: x.exp() / x.exp().sum(0, keepdim=True))
        ),
        "a softmax over the last axis, written out": lambda: train(
            None, None, dice_after(lambda x: x.exp() / x.exp().sum(-1, keepdim=True))
        ),
        "cross entropy across the scans": lambda: train(scans(0.0, 1.0), classifier(1), lambda x, y: CE(x[:, 0], y)),
        "a softmax over its one channel": lambda: train(None, ends_in(nn.Softmax(1), 1), L.DiceLoss()),
        "log-probabilities into Dice": lambda: train(None, ends_in(nn.LogSoftmax(1)), L.DiceLoss(to_onehot_y=True)),
        "DiceCE across BraTS regions": lambda: brats(L.DiceCELoss(sigmoid=True)),
        "a sigmoid against z-scores": lambda: restoration(
            ends_in(nn.Sigmoid(), 1), nn.L1Loss(), T.NormalizeIntensityd(KEYS)
        ),
        "a clamp in place of a sigmoid": lambda: train(
            None, unet(1), lambda x, y: F.binary_cross_entropy(x.clamp(1e-4, 1 - 1e-4), y)
        ),
    },
    "no-gradient": {
        "cross entropy over one logit": lambda: train(scans(*[np.float32([n]) for n in (0, 1)]), classifier(1), CE),
        "a term of cross entropy over one channel": lambda: train(
            None, unet(1), lambda x, y: soft_dice(x.sigmoid(), y) + CE(x, y)
        ),
        "a Dice term on an argmax": lambda: train(
            None, None, lambda x, y: soft_dice(x.argmax(1, keepdim=True), y) + indices(CE)(x, y)
        ),
        "a Dice term on a threshold": lambda: train(None, unet(1), lambda x, y: soft_dice(x > 0, y) + BCE(x, y)),
        "an argmax over an untrained background": lambda: valid(None, None, SIGMOIDS, **one_hot()),
        "an untrained background that is scored": lambda: valid(
            None, None, SIGMOIDS, **one_hot(metric=M.DiceMetric()) | {"post_pred": CUT}
        ),
        "the first region dropped": lambda: brats(L.DiceLoss(sigmoid=True, include_background=False)),
    },
    "broadcast-target": {
        "a mask without its channel": lambda: train(None, unet(1), lambda x, y: (x.sigmoid() - y[:, 0]).abs().mean()),
        "indices against channels": lambda: train(None, None, lambda x, y: soft_dice(x.softmax(1), y)),
        "whole ages under L1": lambda: train(scans(31, 45, 58, 70), classifier(1), nn.L1Loss()),
    },
    "misleading-loss": {
        "the score as a loss": lambda: train(None, unet(1), lambda x, y: 1 - soft_dice(x.sigmoid(), y)),
        "a reshape of the output for a permute": lambda: train(
            None, None, lambda x, y: CE(x.reshape(-1, 2), y.flatten().long())
        ),
        "a reshape of the label for a permute": lambda: train(
            classes(1, 2), unet(3), lambda x, y: soft_dice(x.softmax(1), F.one_hot(y.long(), 3).reshape(x.shape))
        ),
        "a transposed label": lambda: train(None, unet(1), lambda x, y: BCE(x, y.transpose(2, 4))),
        "BCE against z-scores": lambda: restoration(unet(1), BCE, T.NormalizeIntensityd(KEYS)),
        "weights of an absent class": lambda: train(
            [case(), case(classes=())], None, volume_weighted_dice, batch_size=1
        ),
    },
    "validation-raises": {
        "to_onehot of too few": lambda: softmax_and(post_pred=T.AsDiscrete(argmax=True, to_onehot=2)),
        "one-hot without argmax": lambda: softmax_and(post_pred=T.AsDiscrete(to_onehot=3)),
        "one-hot of regions": lambda: brats(
            L.DiceLoss(sigmoid=True), post_pred=CUT, post_label=T.AsDiscrete(to_onehot=3)
        ),
        "IoU on indices": lambda: softmax_and(post_label=None, metric=M.MeanIoU()),
        "a sliding window on a classifier": lambda: grades(inferer=SlidingWindowInferer(CUBE)),
        "an overlap of one": lambda: softmax_and(inferer=SlidingWindowInferer(8, overlap=1.0)),
        "a surface Dice with one tolerance": lambda: softmax_and(metric=M.SurfaceDiceMetric([1.0])),
        "a misspelt key": lambda: softmax_and(
            post_label=None,
            post_pred=T.Compose([T.Activationsd("pred", softmax=True), T.AsDiscreted("preds", argmax=True)]),
        ),
    },
    "wrong-score": {
        "logits into Dice": lambda: binary(post_pred=None),
        "a sigmoid without a threshold": lambda: binary(post_pred=T.Activations(sigmoid=True)),
        "two sigmoids": lambda: valid(
            None, ends_in(nn.Sigmoid(), 1), L.DiceLoss(), post_pred=CUT, metric=M.DiceMetric()
        ),
        "a softmax on one channel": lambda: binary(
            post_pred=T.Compose([T.Activations(softmax=True), T.AsDiscrete(threshold=0.5)])
        ),
        "argmax on the label too": lambda: softmax_and(post_label=T.AsDiscrete(argmax=True, to_onehot=3)),
        "argmax over regions": lambda: brats(
            L.DiceLoss(sigmoid=True), post_pred=T.AsDiscrete(argmax=True, to_onehot=3), metric=M.DiceMetric()
        ),
        "a region taken for background": lambda: brats(
            L.DiceLoss(sigmoid=True), post_pred=CUT, metric=M.DiceMetric(False)
        ),
        "IoU on probabilities": lambda: softmax_and(post_pred=T.Activations(softmax=True), metric=M.MeanIoU()),
        "Hausdorff on probabilities": lambda: softmax_and(
            post_pred=T.Activations(softmax=True), metric=M.HausdorffDistanceMetric()
        ),
        "a confusion matrix on probabilities": lambda: softmax_and(
            post_pred=T.Activations(softmax=True), metric=M.ConfusionMatrixMetric(False, "f1 score")
        ),
        "AUC on one class": lambda: grades() | {"val_loader": loader(scans(0, 0))},
        "AUC on decisions": lambda: grades(post_pred=T.AsDiscrete(argmax=True, to_onehot=3)),
        "the label left as indices": lambda: softmax_and(post_pred=T.AsDiscrete(argmax=True)),
        "a sigmoid in the label's post": lambda: binary(post_label=CUT),
        "a lesion smaller than the filter": lambda: binary(post_pred=T.Compose([CUT, T.RemoveSmallObjects(2000)])),
    },
    "misplaced-threshold": {
        "in a function": lambda: binary(post_pred=lambda x: (x > 0.5).float()),
        "after a second softmax": lambda: valid(
            classes(1, 2),
            ends_in(nn.Softmax(1), 3),
            L.DiceLoss(to_onehot_y=True),
            post_pred=T.Compose([T.Activations(softmax=True), T.AsDiscrete(threshold=0.5)]),
        ),
        "probabilities cast to integers": lambda: softmax_and(
            post_pred=T.Compose([T.Activations(softmax=True), T.CastToType(torch.uint8)])
        ),
        "in a dictionary": lambda: binary(post_pred=T.AsDiscreted("pred", threshold=0.3)),
    },
}

SOUND = {
    "the spleen tutorial": lambda: valid(
        None,
        unet(norm="batch", num_res_units=2),
        dice(),
        held_out=ODD,
        inferer=SlidingWindowInferer(CUBE, 4),
        **one_hot(),
    ),
    "the BraTS tutorial": lambda: brats(
        L.DiceLoss(smooth_nr=0, squared_pred=True, sigmoid=True),
        post_pred=CUT,
        metric=M.DiceMetric(reduction="mean_batch"),
    ),
    "the MedNIST tutorial": grades,
    "the Swin tutorial's loss": lambda: (
        softmax_and() | {"loss": L.DiceCELoss(to_onehot_y=True, softmax=True, squared_pred=True, smooth_nr=0.0)}
    ),
    "an untrained background that nothing reads": lambda: valid(None, None, SIGMOIDS, **one_hot() | {"post_pred": CUT}),
    "a softmax with the channels last": lambda: train(
        None, None, dice_after(lambda x: x.movedim(1, -1).softmax(-1).movedim(-1, 1))
    ),
    "a softmax of each case": lambda: train(None, None, dice_after(lambda x: torch.stack([i.softmax(0) for i in x]))),
    "a softmax of one logit and zero": lambda: train(
        None, unet(1), lambda x, y: indices(CE)(torch.cat([torch.zeros_like(x), x], 1), y)
    ),
    "a softmax written out": lambda: train(None, None, dice_after(lambda x: x.exp() / x.exp().sum(1, keepdim=True))),
    "voxels as rows": lambda: train(None, None, lambda x, y: CE(x.movedim(1, -1).reshape(-1, 2), y.flatten().long())),
    "a label that is widened": lambda: train(None, unet(1), lambda x, y: BCE(x, F.max_pool3d(y, 3, 1, 1))),
    "the hardest voxels": lambda: train(
        None, None, lambda x, y: F.cross_entropy(x, y[:, 0].long(), reduction="none").flatten().topk(50)[0].mean()
    ),
    "a heat map": lambda: train(None, unet(1), lambda x, y: -(x.flatten(2).log_softmax(-1) * y.flatten(2)).mean()),
    "mistakes weighed more": lambda: train(
        None, unet(1), lambda x, y: F.binary_cross_entropy_with_logits(x, y, 1.0 + ((x > 0) != y))
    ),
    "label smoothing": lambda: train(scans(0, 1), classifier(), nn.CrossEntropyLoss(label_smoothing=0.2)),
    "smoothed BCE": lambda: train(None, unet(1), lambda x, y: BCE(x, 0.1 + 0.8 * y)),
    "a positive weight": lambda: train(None, unet(1), nn.BCEWithLogitsLoss(pos_weight=torch.tensor(20.0))),
    "a negative Dice": lambda: train(None, None, lambda x, y: indices(CE)(x, y) + dice()(x, y) - 1),
    "a negative Dice on probabilities": lambda: train(None, ends_in(nn.Sigmoid(), 1), lambda x, y: soft_dice(x, y) - 1),
    "the foreground of a softmax": lambda: train(None, None, lambda x, y: soft_dice(x.softmax(1)[:, 1:], y)),
    "BCELoss after a sigmoid": lambda: train(None, ends_in(nn.Sigmoid(), 1), nn.BCELoss()),
    "NLL after log_softmax": lambda: train(scans(0, 1), nn.Sequential(classifier(), nn.LogSoftmax(1)), nn.NLLLoss()),
    "cross entropy after log_softmax": lambda: train(scans(0, 1), nn.Sequential(classifier(), nn.LogSoftmax(1)), CE),
    "a ReLU before a softmax": lambda: train(None, ends_in(nn.ReLU()), dice()),
    "a hinge": lambda: train(None, unet(1), lambda x, y: (1 - x * (2 * y - 1)).relu().mean()),
    "Dice and focal": lambda: train(None, None, L.DiceFocalLoss(to_onehot_y=True, softmax=True)),
    "focal on its own": lambda: train(None, None, L.FocalLoss(to_onehot_y=True)),
    "generalised Dice and focal": lambda: train(None, None, L.GeneralizedDiceFocalLoss(to_onehot_y=True, softmax=True)),
    "Wasserstein Dice": lambda: train(None, None, L.GeneralizedWassersteinDiceLoss(1 - np.eye(2))),
    "a Hausdorff loss": lambda: train(None, None, L.HausdorffDTLoss(to_onehot_y=True, softmax=True)),
    "a centre-line Dice": lambda: train(
        None, ends_in(nn.Softmax(1)), L.SoftDiceclDiceLoss(), T.AsDiscreted("label", to_onehot=2)
    ),
    "regions made in the loss": lambda: train(classes(2, 1, 4), unet(3), regions_inside),
    "any class as foreground": lambda: train(classes(1, 2), unet(1), lambda x, y: BCE(x, (y > 0).float())),
    "255 divided in the loss": lambda: train(classes(255), unet(1), lambda x, y: BCE(x, y / 255)),
    "signs under a soft margin": lambda: train(scans(*np.float32([[-1], [1]])), classifier(1), nn.SoftMarginLoss()),
    "regions made in the loss and for the metric": lambda: valid(
        classes(2, 1, 4),
        unet(3),
        regions_inside,
        post_pred=CUT,
        post_label=lambda y: torch.cat([y > 0, (y == 1) | (y == 4), y == 4]),
        metric=M.DiceMetric(),
    ),
    "a Brier score": lambda: softmax_and(post_pred=T.Activations(softmax=True), metric=M.MSEMetric()),
    "grades shifted in the loss": lambda: train(scans(1, 2, 3, 1), classifier(3), lambda x, y: CE(x, y - 1)),
    "classes renumbered": lambda: train(classes(2, 1, 4), unet(4), dice(), T.MapLabelValued("label", [4], [3])),
    "255 scaled by a function": lambda: train(
        classes(255), unet(1), BCE, T.Lambdad("label", lambda label: label / 255)
    ),
    "findings that can occur together": lambda: train(
        scans(*np.float32([[1, 1, 0], [0, 0, 0], [0, 1, 1], [1, 0, 0]])), classifier(3), BCE
    ),
    "one-hot grades": lambda: train(scans(*np.eye(2, dtype=np.float32)), classifier(), CE),
    "heads scaled up by the loss": lambda: train(None, DS(), each_head),
    "heads scaled up under a sigmoid": lambda: train(
        None, DS(), partial(each_head, loss=L.DiceLoss(to_onehot_y=True, sigmoid=True))
    ),
    "a dictionary of outputs": lambda: train(
        None, Then(unet(), lambda x: {"out": x, "size": x.mean()}), lambda x, y: dice()(x["out"], y)
    ),
    "ages": lambda: valid(scans(*AGES), classifier(1), nn.MSELoss(), metric=lambda x, y: (x - y).abs().mean()),
    "ages through a ReLU": lambda: train(scans(*AGES), nn.Sequential(classifier(1), nn.ReLU()), nn.SmoothL1Loss()),
    "ages through a scaled sigmoid": lambda: train(
        scans(*AGES), Then(classifier(1), lambda x: 100 * x.sigmoid()), nn.MSELoss()
    ),
    "denoising": lambda: restoration(unet(1), nn.L1Loss(), metric=M.PSNRMetric(1.0)),
    "denoising by SSIM": lambda: restoration(ends_in(nn.Sigmoid(), 1), L.SSIMLoss(3), metric=M.MAEMetric()),
    "a mask by least squares": lambda: valid(
        None, unet(1), nn.MSELoss(), post_pred=T.AsDiscrete(threshold=0.5), metric=M.DiceMetric()
    ),
    "a cut at zero": lambda: binary(post_pred=T.AsDiscrete(threshold=0.0)),
    "a tuned threshold": lambda: binary(
        post_pred=T.Compose([T.Activations(sigmoid=True), T.AsDiscrete(threshold=0.7)])
    ),
    "one organ's largest part": lambda: binary(
        post_pred=T.Compose([CUT, T.KeepLargestConnectedComponent(), T.FillHoles()])
    ),
    "specks removed": lambda: binary(post_pred=T.Compose([CUT, T.RemoveSmallObjects(500)])),
    "Hausdorff distance": lambda: softmax_and(metric=M.HausdorffDistanceMetric(percentile=95)),
    "surface distance": lambda: softmax_and(metric=M.SurfaceDistanceMetric()),
    "a confusion matrix": lambda: softmax_and(metric=M.ConfusionMatrixMetric(False, ["precision", "specificity"])),
    "counts beside the score": lambda: softmax_and(metric=M.DiceMetric(get_not_nans=True)),
    "a function as the metric": lambda: softmax_and(metric=M.compute_dice),
    "the loss as the metric": lambda: softmax_and(post_pred=None, post_label=None, metric=M.LossMetric(dice())),
    "accuracy": lambda: grades(
        post_pred=T.AsDiscrete(argmax=True, to_onehot=3), metric=M.ConfusionMatrixMetric(metric_name="accuracy")
    ),
    "AUC of one logit": lambda: valid(scans(*np.float32([[0], [1]])), classifier(1), BCE, metric=M.ROCAUCMetric()),
    "a dictionary of post-processing": lambda: softmax_and(
        post_label=None,
        post_pred=T.Compose(
            [T.Activationsd("pred", softmax=True), T.AsDiscreted(["pred", "label"], argmax=[True, False], to_onehot=3)]
        ),
    ),
    "the function as the inferer": lambda: softmax_and(
        inferer=lambda x, network: sliding(x, 8, 2, network, mode="gaussian")
    ),
    "flips averaged after a softmax": lambda: softmax_and(inferer=flips, post_pred=T.AsDiscrete(threshold=0.5)),
    "a patch inferer": lambda: softmax_and(inferer=PatchInferer(SlidingWindowSplitter(8))),
    "a simple inferer": lambda: grades(inferer=SimpleInferer()),
    "slices along the first axis": lambda: (
        train(None, unet(spatial_dims=2), dice(), T.RandSpatialCropd(KEYS, (1, -1, -1)), T.SqueezeDimd(KEYS, 1))
        | {"val_loader": loader(), "inferer": SliceInferer(roi_size=(16, 16))}
    ),
    "a random size made divisible": lambda: train(
        [case((24,) * 3)] * 4,
        None,
        dice(),
        T.RandSpatialCropd(KEYS, 9, random_size=True),
        T.DivisiblePadd(KEYS, 4),
        batch_size=1,
    ),
    "tensors made in forward": lambda: train(None, MakesItsGrid(), dice()),
    "a lazy head": lambda: train(scans(0, 1), nn.Sequential(nn.Conv3d(1, 2, 3, 2), nn.Flatten(), nn.LazyLinear(2)), CE),
    "TorchScript": lambda: train(None, torch.jit.script(unet()), dice()),
    "DataParallel": lambda: train(None, nn.DataParallel(unet()), dice()),
    "checkpoints": lambda: train([case((64, 64))] * 2, swin(), dice()),
    "a loss that wants a MetaTensor": lambda: train(None, None, lambda x, y: dice()(x.as_tensor(), y.as_tensor())),
    "tuples of a plain data set": lambda: plain(Tuples(1, 2), unet(3), CE),
    "an array data set": lambda: arrays(3),
    "a collate that makes tuples": lambda: train(None, None, dice(), collate_fn=renamed),
    "patches that fill the last batch": lambda: train(
        classes(1, count=3), unet(norm="batch"), dice(), T.RandSpatialCropSamplesd(KEYS, 4, 2)
    ),
}


def judged(setup):
    report = check_training(**setup, voxels=True, ignore=["label-encoding", "empty-label", "split-overlap"])
    errors = [finding for finding in report.findings if finding.severity == "error"]
    error = real_error(**setup)
    assert bool(errors) == (error is not None), f"{error!r}\n{report}"
    return report


@pytest.mark.parametrize(("code", "name"), [(code, name) for code, setups in FAULTY.items() for name in setups])
def test_a_fault_is_found(code, name):
    report = judged(FAULTY[code][name]())
    assert codes(report) == [code], str(report)


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_setup_is_clean(name):
    report = judged(SOUND[name]())
    assert report, str(report)
    assert not [clause for clause in report.unchecked if "could not be told" in clause or ", as it" in clause]


@pytest.mark.parametrize(("order", "is_sound"), [([0, 1, 2], True), ([1, 0, 2], False)])
def test_regions_that_validation_makes_after_its_loader(order, is_sound):
    convert = T.ConvertToMultiChannelBasedOnBratsClasses()
    setup = brats(L.DiceLoss(sigmoid=True), post_pred=CUT, metric=M.DiceMetric())
    setup |= {"val_loader": loader(classes(2, 1, 4), batch_size=1), "post_label": lambda y: convert(y)[order].float()}
    report = judged(setup)
    assert bool(report) if is_sound else "preprocessing-mismatch" in codes(report), str(report)


def test_a_loss_that_asks_for_a_head_too_many():
    class Pair(nn.Conv3d):
        def forward(self, image):
            return [super().forward(image)] * 2

    assert codes(judged(train(None, Pair(1, 2, 1), lambda heads, label: dice()(heads[2], label)))) == ["loss-raises"]
