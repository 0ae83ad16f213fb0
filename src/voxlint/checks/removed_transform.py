"""A bundle or a source file uses a transform or an argument that MONAI has removed.

It was written for an older MONAI, and fails as soon as the step is built. Where the project pins a release that still
has it, this is only a note for porting. Where today's replacement does the same thing, the check goes on with it, so
that later steps are still checked.

Bad:
    from voxlint.data.bundle import check_bundle
    steps = [{"_target_": "LoadImaged", "keys": "image"}, {"_target_": "AddChanneld", "keys": "image"}]
    check_bundle({"preprocessing": {"_target_": "Compose", "transforms": steps}})[0]

Good:
    from voxlint.data.bundle import check_bundle
    channel = {"_target_": "EnsureChannelFirstd", "keys": "image", "channel_dim": "no_channel"}
    steps = [{"_target_": "LoadImaged", "keys": "image"}, channel]
    check_bundle({"preprocessing": {"_target_": "Compose", "transforms": steps}})[0]
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from voxlint.analysis.subjects import Unbuilt
from voxlint.model.edits import Rewrite
from voxlint.model.finding import Finding


class Replacement(NamedTuple):
    """The transform to use in place of one that MONAI has removed."""

    name: str
    defaults: Mapping[str, Any] = {}  # arguments that keep the old behaviour
    renamed: Mapping[str, str] = {}
    caveat: str = ""  # how it differs; empty where it is equivalent

    def arguments(self, given: Mapping[str, object]) -> dict[str, Any]:
        return {**self.defaults, **{self.renamed.get(name, name): value for name, value in given.items()}}

    def advice(self, given: Mapping[str, object]) -> str:
        shown = {*self.defaults, *self.renamed.values()}
        settings = [f"{name}={value!r}" for name, value in self.arguments(given).items() if name in shown]
        return f"use {self.name}" + (f" with {', '.join(settings)}" if settings else "") + self.caveat


_CLASSES = {
    "AddChannel": Replacement("EnsureChannelFirst", {"channel_dim": "no_channel"}),
    "AsChannelFirst": Replacement("EnsureChannelFirst", {"channel_dim": -1}),
    "SplitChannel": Replacement("SplitDim", {"dim": 0, "update_meta": False}, {"channel_dim": "dim"}),
    "LoadNifti": Replacement("LoadImage", caveat="; it keeps the header in the image's .meta"),
    "LoadNumpy": Replacement("LoadImage", caveat="; it keeps the header in the image's .meta"),
    "LoadPNG": Replacement("LoadImage", caveat="; it swaps the two axes unless reverse_indexing=False"),
}
_IN_TENSOR = "a MetaTensor carries its own metadata"
_ARGUMENTS = {
    "meta_keys": _IN_TENSOR,
    "meta_key_postfix": _IN_TENSOR,
    "image_only": _IN_TENSOR,
    "as_tensor_output": "the output is always a tensor",
    "img_size": "the network takes any size that its strides divide",
}
_RENAMED = {"dimensions": "spatial_dims", "pos_embed": "proj_type", "ce_weight": "weight", "focal_weight": "weight"}
# These still reach the constructor, through **kwargs, and do nothing there.
_SWALLOWED = {
    "AsDiscrete": {
        "threshold_values": "set threshold to the value itself",
        "logit_thresh": "set threshold to the value itself",
        "n_classes": "set to_onehot to the number of classes",
        "num_classes": "set to_onehot to the number of classes",
    }
}
# By the first release without them: classes, and arguments after a pattern for their classes. Names have no "d".
_REMOVED = {
    "0.4": r"(SplitChannel|DiceMetric) (to_onehot(_y)?|num_classes|mutually_exclusive|sigmoid|other_act|logit_thresh)",
    "0.5": r"Load(Nifti|PNG|Numpy|Data)",
    "0.6": r"Decollate batch_size|SaveImage save_batch|SegResNetVAE (norm_name|num_groups)",
    "0.7": r"Invert num_workers|RandKSpaceSpikeNoise (img|label)_intensity_range",
    "0.8": r"RandRicianNoise global_prob|RandKSpaceSpikeNoise intensity_ranges|DataStats logger_handler|DynUNetV1",
    "0.9": r"\w*SmoothField\w* (padder|apply_same_field)|AddCoordinateChannels spatial_channels"
    r"|TorchVisionFullyConvModel",
    "0.9.1": r"SpatialResample meta_dst_keys",
    "1.0": r"AsDiscrete (n_classes|num_classes|logit_thresh|threshold_values|to_onehot)"
    r"|\w*(Affine|Resample|Elastic|Noise)\w* as_tensor_output|RandKSpaceSpikeNoise (global_prob|common_\w+)"
    r"|\w*AutoEncoder dimensions|(TorchVisionFCModel|NetAdapter|ResNet) n_classes|LocalNormalized\w+ ndim",
    "1.1": r"SobelGradients (padding|device)",
    "1.2": r"(SpatialResample|Spacing|Orientation|Rand\w*Crop\w*) (meta_keys|meta_key_postfix|meta_src_keys|image_only)"
    r"|Affine norm_coords|RandDeformGrid as_tensor_output|ResampleToMatch template_key"
    r"|RandWeightedCrop center_coord_key|(Basic)?U[Nn]et dimensions|ContrastiveLoss reduction",
    "1.3": r"AddChannel|AsChannelFirst|SplitChannel|EnsureChannelFirst (meta_keys|meta_key_postfix)",
    "1.4": r"(UNETR|ViT|ViTAutoEnc) pos_embed|DiceCELoss ce_weight|\w*DiceFocalLoss focal_weight",
    "1.5": r"SwinUNETR img_size",
}
# The defaults that bear on a verdict, with the first release that has another.
_OLD_DEFAULTS = (
    ("1.3", "image_only", False, "LoadImage"),
    ("1.3", "random_size", True, "RandSpatialCrop|RandScaleCrop|RandSpatialCropSamples"),
    ("1.5", "allow_smaller", True, "CropForeground"),
)


def _split(name: str) -> tuple[str, str]:
    """The stem of a name and its suffix: ``AddChannelDict`` gives ``AddChannel`` and ``d``."""
    stem = re.sub(r"(d|D|Dict)$", "", name)
    return stem, "" if stem == name else "d"


def replacement_for(name: str) -> Replacement | None:
    stem, suffix = _split(name)
    return _CLASSES[stem]._replace(name=_CLASSES[stem].name + suffix) if stem in _CLASSES else None


def removed_in(name: str, argument: str = "") -> str | None:
    """The first release without a class, or without one of its arguments."""
    # A class may end in "d" by itself, as RandDeformGrid does.
    spellings = [f"{each} {argument}".strip() for each in (name, _split(name)[0])]
    for release, pattern in _REMOVED.items():
        if any(re.fullmatch(pattern, spelling) for spelling in spellings):
            return release
    return None


def defaults_of(name: str, precedes: Callable[[str], bool]) -> dict[str, object]:
    """The defaults of a class in a pinned release, where they have changed since."""
    return {
        argument: value
        for release, argument, value, classes in _OLD_DEFAULTS
        if precedes(release) and re.fullmatch(classes, _split(name)[0])
    }


def for_porting(name: str, argument: str, pinned: str, known: Finding | None) -> Finding:
    """The note on what a pinned release still has. ``known`` is the finding that it would be without the pin."""
    what = f"the argument '{argument}' of {name}" if argument else name
    message = f"{what} was removed in MONAI {removed_in(name, argument)}; {pinned}"
    fix = known.fix if known else "see MONAI's release notes for what took its place"
    return Finding("removed-transform", "note", (), None, (), message, f"when you upgrade, {fix}")


def removed_class(name: str, replacement: Replacement, given: Mapping[str, object]) -> Finding:
    raises = f"Cannot locate class or function path: '{name}'."
    message = f"{name} has been removed from MONAI"
    finding = Finding("removed-transform", "error", (), None, (), message, replacement.advice(given), raises=raises)
    if replacement.caveat and (name.startswith("LoadPNG") or not _split(name)[1]):  # what it returns would change
        return finding
    defaults, renamed = tuple(replacement.defaults.items()), tuple(replacement.renamed.items())
    return replace(finding, rewrite=Rewrite(name, replacement.name, defaults=defaults, renamed=renamed))


def renamed_argument(name: str, argument: str, parameters: Collection[str]) -> tuple[str, Finding] | None:
    """Today's name of an argument, if it is among the ``parameters`` of the class, and the finding."""
    if (new := _RENAMED.get(argument, "")) not in parameters:
        return None
    raises = f"{name}.__init__() got an unexpected keyword argument '{argument}'"
    message, rewrite = f"{name} no longer takes '{argument}'", Rewrite(name, renamed=((argument, new),))
    fix = f"call it '{new}'"
    return new, Finding("removed-transform", "error", (), None, (), message, fix, raises=raises, rewrite=rewrite)


def onehot_switch(name: str, given: object) -> Finding:
    """The finding for ``to_onehot=True`` or ``False``, where MONAI now takes a count."""
    fix = "remove 'to_onehot'" if given is False else "set to_onehot=<number of classes>"
    raises = "ValueError: `to_onehot=True/False` is deprecated, please use `to_onehot=num_classes` instead."
    message = f"{name} no longer takes True or False for 'to_onehot'"
    rewrite = Rewrite(name, removed=("to_onehot",)) if given is False else None
    return Finding("removed-transform", "error", (), None, (), message, fix, raises=raises, rewrite=rewrite)


def removed_argument(name: str, argument: str, rejected: bool, given: Mapping[str, object] = {}) -> Finding | None:
    """The finding for an argument of a MONAI class, if it is a removed one. ``rejected``: the constructor raises."""
    why = _ARGUMENTS.get(argument) if rejected else _SWALLOWED.get(_split(name)[0], {}).get(argument)
    if why is None:
        return None
    never_mattered = argument.endswith("classes") and given.get("to_onehot") is not True
    return Finding(
        "removed-transform",
        "error" if rejected else "note" if never_mattered else "warning",
        (),
        None,
        (),
        f"{name} no longer takes '{argument}'" + ("" if rejected else ", and ignores it"),
        f"remove '{argument}'" + ("" if never_mattered else f": {why}"),
        raises=f"{name}.__init__() got an unexpected keyword argument '{argument}'" if rejected else None,
        rewrite=Rewrite(name, removed=(argument,)) if rejected else _modern_discrete(name, given),
    )


def _modern_discrete(name: str, given: Mapping[str, object]) -> Rewrite | None:
    """The edit that gives ``AsDiscrete`` values in place of its old switches."""
    if not isinstance(given.get("threshold_values", False), bool):  # a number was a switch, whatever it was meant as
        return None
    removed, renamed, arguments = [each for each in _SWALLOWED["AsDiscrete"] if each in given], [], []
    switches = (
        ("threshold_values", "threshold", "logit_thresh"),
        ("to_onehot", "to_onehot", "n_classes", "num_classes"),
    )
    for switch, new, *sources in switches:
        source = next((each for each in sources if each in given), None)
        if isinstance(given.get(switch), list | tuple):
            return None
        if given.get(switch) is True and source:
            removed = [each for each in (*removed, switch) if each != source]
            renamed.append((source, new))
        elif given.get(switch) is True and new == "threshold":
            arguments.append((new, 0.5))
        elif source and switch not in given and new == "threshold":  # its author may have meant it to count
            return None
    return Rewrite(name, arguments=tuple(arguments), renamed=tuple(renamed), removed=tuple(removed))


def find(subject: Unbuilt) -> list[Finding]:
    return [finding for finding in subject.faults if finding.code == "removed-transform"]
