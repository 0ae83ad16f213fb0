"""What the name of a key says of it."""

from __future__ import annotations

import re
from collections.abc import Hashable
from functools import lru_cache


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Earlier entries win: "label_weight" is a weight map, and "image_mask" a label.
_ROLE_WORDS = {
    "other": _words("path paths file filename fname name id uid dir meta dict indices coord transforms spacing affine"),
    "weight": _words("weight weights weighting heatmap distance dist sdf prob probs probability logits density"),
    "label": _words(
        "label labels labelmap lbl lab mask masks msk seg segs segm segmentation gt truth groundtruth annotation "
        "annot anno"
    ),
    "boxes": _words("box boxes bbox bboxes"),
    "points": _words("point points landmark landmarks keypoints"),
    "image": _words(
        "image images img imgs im ct cta cbct mr mri mra t1 t2 t1c t1ce t1w t2w t1n t2f t1gd flair dwi adc pet suv us "
        "xray cxr scan volume vol photo frame input tile patch slice rgb hr lr"
    ),
}
_HELPER_WORDS = _words("brain body head lung roi fg foreground crop sampling valid fov region")
_REGISTRATION_WORDS = _words("fixed moving mov fix atlas template reference ref unlabeled unlabelled style")
_MODIFIERS = _words("source src raw orig original low high res noisy pre post left right data weak strong aug view")
_TARGET_WORDS = _words("label target gt y output truth clean")


@lru_cache(maxsize=4096)
def words(key: Hashable) -> tuple[str, ...]:
    """``movingImage2`` gives ("moving", "image", "2"); sequence names such as ``t1ce`` stay whole."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", "_", str(key)).lower()
    return tuple(re.findall(r"t[12][a-z]*|[^\W\d_]+|\d+", spaced))


@lru_cache(maxsize=4096)
def named_role(key: Hashable) -> str | None:
    found = set(words(key))
    return next((role for role, known in _ROLE_WORDS.items() if found & known), None)


@lru_cache(maxsize=4096)
def qualifier(key: Hashable) -> frozenset[str]:
    """What is left of a name without its role: it ties ``moving_label`` to ``moving_image``."""
    generic = _ROLE_WORDS["label"] | _ROLE_WORDS["weight"] | _words("image images img imgs im scan volume vol")
    return frozenset(words(key)) - generic


def is_plainly_an_image(key: Hashable) -> bool:
    """Unlike ``ct_liver`` or ``lesion_img``, which may be masks."""
    others = {word for word in words(key) if len(word) > 1 and not word.isdigit()} - _ROLE_WORDS["image"]
    return named_role(key) == "image" and others <= _REGISTRATION_WORDS | _MODIFIERS


def is_common_name(key: Hashable) -> bool:
    """Whether it has only words that are known here, and so cannot be a person's name."""
    known = _HELPER_WORDS | _REGISTRATION_WORDS | _MODIFIERS | _TARGET_WORDS | _words("pred class modality age sex")
    return all(len(word) == 1 or word in known or named_role(word) for word in words(key))


def has_label_word(path: str) -> bool:
    return not _ROLE_WORDS["label"].isdisjoint(map(str.lower, set(re.findall(r"[A-Z]?[a-z]+|[A-Z]+", path))))


@lru_cache(maxsize=4096)
def is_patient_id(key: Hashable) -> bool:
    """Unlike ``patient_age``, or a bare ``id``, which may count the rows of one split."""
    form = r"(patient|pat|subject|subj|participant)(id|uid|no|number|name)?|sub(id)?|pid|mrn"
    return re.fullmatch(form, "".join(words(key))) is not None


def is_helper_name(key: Hashable) -> bool:
    return not _HELPER_WORDS.isdisjoint(words(key))


def is_registration_name(key: Hashable) -> bool:
    return not _REGISTRATION_WORDS.isdisjoint(words(key))


def is_target_name(key: Hashable) -> bool:
    return not _TARGET_WORDS.isdisjoint(words(key))
