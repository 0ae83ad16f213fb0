"""The table of roles: what each key is meant to hold, by ``labels=`` or else by its name."""

from __future__ import annotations

import re
from collections.abc import Hashable, Sequence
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
_CLASS_WORDS = _words("label class cls target diagnosis y")
_GENERIC_WORDS = _ROLE_WORDS["label"] | _ROLE_WORDS["weight"] | _words("image images img imgs im scan volume vol")
_QUALIFIER_WORDS = (_ROLE_WORDS["image"] | _HELPER_WORDS | _REGISTRATION_WORDS | _MODIFIERS) - _GENERIC_WORDS


@lru_cache(maxsize=4096)
def words(key: Hashable) -> tuple[str, ...]:
    """The words of a name. ``movingImage2`` gives ("moving", "image", "2"), and ``t1ce`` stays whole."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", "_", str(key)).lower()
    return tuple(re.findall(r"t[12][a-z]*|[^\W\d_]+|\d+", spaced))


@lru_cache(maxsize=4096)
def _named_role(key: Hashable) -> str | None:
    found = set(words(key))
    return next((role for role, known in _ROLE_WORDS.items() if found & known), None)


def _has_word(key: Hashable, known: frozenset[str]) -> bool:
    return not known.isdisjoint(words(key))


class KeyRoles:
    """What each key is meant to hold, before any of its values are seen. Only this class reads roles from names.

    A key in ``labels``, the user's option, is treated as if it were called "label". ``analysis.roles.Roles`` adds what
    the steps and the voxels show.
    """

    def __init__(self, labels: Sequence[Hashable] | None = None) -> None:
        self.labels = labels

    def is_listed(self, key: Hashable) -> bool:
        """Whether ``labels=`` names the key."""
        return self.labels is not None and key in self.labels

    def stated(self, key: Hashable) -> str | None:
        """The role that ``labels=`` or the name gives the key. A "label" may be a label map or a class."""
        return "label" if self.is_listed(key) else _named_role(key)

    def is_label_map(self, key: Hashable) -> bool:
        """Whether an image under this key is meant as a label. ``labels=`` lists all that are, whatever their names."""
        return _named_role(key) == "label" if self.labels is None else key in self.labels

    def is_plain_image(self, key: Hashable) -> bool:
        """Whether the key can only be an image, unlike ``ct_liver`` or ``lesion_img``, which may be masks."""
        others = {word for word in words(key) if len(word) > 1 and not word.isdigit()} - _ROLE_WORDS["image"]
        return self.stated(key) == "image" and others <= _REGISTRATION_WORDS | _MODIFIERS

    def is_target(self, key: Hashable) -> bool:
        """Whether the key is what the network is to predict, unlike a mask that may only guide a step."""
        if _has_word(key, _TARGET_WORDS):
            return True
        if not self._is_label_by_option(key) or self.is_helper(key):
            return False
        return not any(_has_word(other, _TARGET_WORDS) for other in self.labels or ())

    def is_class(self, key: Hashable) -> bool:
        """Whether a number or a word under this key is the class of its case."""
        return self.is_listed(key) or (_has_word(key, _CLASS_WORDS) and _named_role(key) != "other")

    def is_helper(self, key: Hashable) -> bool:
        """Whether the key marks a region for a step to use, as ``brain_mask`` does."""
        return _has_word(key, _HELPER_WORDS)

    def is_registration_side(self, key: Hashable) -> bool:
        """Whether the key is one side of a pair that need not be aligned, as ``moving_image`` is."""
        return _has_word(key, _REGISTRATION_WORDS)

    def qualifier(self, key: Hashable) -> frozenset[str]:
        """The words of a name beside its role, which tie ``moving_label`` to ``moving_image``."""
        if self._is_label_by_option(key):  # its unknown words stand for "label"
            return frozenset(word for word in words(key) if word in _QUALIFIER_WORDS or word.isdigit())
        return frozenset(words(key)) - _GENERIC_WORDS

    def _is_label_by_option(self, key: Hashable) -> bool:
        return self.is_listed(key) and _named_role(key) != "label"


BY_NAME = KeyRoles()  # for where no ``labels=`` can have been given


def is_common_name(key: Hashable) -> bool:
    """Whether the key has only words that are known here, and so cannot be a person's name."""
    known = _HELPER_WORDS | _REGISTRATION_WORDS | _MODIFIERS | _TARGET_WORDS | _words("pred class modality age sex")
    return all(len(word) == 1 or word in known or _named_role(word) for word in words(key))


def has_label_word(path: str) -> bool:
    return not _ROLE_WORDS["label"].isdisjoint(map(str.lower, set(re.findall(r"[A-Z]?[a-z]+|[A-Z]+", path))))


@lru_cache(maxsize=4096)
def is_patient_id(key: Hashable) -> bool:
    """Whether the key identifies a patient, unlike ``patient_age`` or a bare ``id``, which may count rows."""
    form = r"(patient|pat|subject|subj|participant)(id|uid|no|number|name)?|sub(id)?|pid|mrn"
    return re.fullmatch(form, "".join(words(key))) is not None
