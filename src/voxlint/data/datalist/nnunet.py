"""Lists the cases of an nnU-Net raw folder, where ``imagesTr/CASE_0001.nii.gz`` is channel 1 of a case."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from voxlint.data.datalist.entries import IMAGE_SUFFIX, Sections
from voxlint.model.header import Unreadable

_FOLDERS = {"training": ("imagesTr", "labelsTr"), "test": ("imagesTs", "labelsTs")}


def sections_of(description: object, folder: Path) -> Sections | None:
    """The cases that a ``dataset.json`` describes, or ``None`` if it is not nnU-Net's."""
    if not isinstance(description, Mapping):
        return None
    if "file_ending" in description or "channel_names" in description:  # version 2
        listed = description.get("dataset")
        if isinstance(listed, Mapping):
            for name, case in listed.items():
                if not isinstance(case, Mapping) or not {"images", "label"} <= set(case):
                    raise ValueError(f"its case '{name}' needs 'images' and 'label'")
            return {"training": [{"image": case["images"], "label": case["label"]} for case in listed.values()]}
        return None if "training" in description else scan(folder, description)
    # Version 1 writes a Decathlon list whose image names lack the channel number.
    training = description.get("training")
    cases = training if isinstance(training, list) else []
    images = [case["image"] for case in cases[:20] if isinstance(case, Mapping) and isinstance(case.get("image"), str)]
    if not any((folder / _channel(image, 0)).exists() and not (folder / image).exists() for image in images):
        return None
    count = len(description.get("modality") or "1")
    test = [case["image"] if isinstance(case, Mapping) else case for case in description.get("test") or ()]
    return {
        "training": [{**case, "image": _channels(case["image"], count)} for case in cases],
        "test": [{"image": _channels(image, count)} for image in test],
    }


def scan(folder: Path, description: Mapping[str, Any]) -> Sections:
    """Pair files by name. A file that a case should have is listed even if it is missing, for the check to report."""
    if not (folder / "imagesTr").is_dir():
        lacks = "it describes an nnU-Net data set, and its folder lacks" if description else "it has no dataset.json or"
        raise ValueError(f"{lacks} imagesTr")
    sections: Sections = {}
    for section, (images, labels) in _FOLDERS.items():
        image_names, label_names = (_names(folder / name, description.get("file_ending")) for name in (images, labels))
        numbered = [re.fullmatch(r"(.+)_(\d{4})(\.\D.*)", name) for name in image_names]
        if all(numbered) and not label_names & image_names:
            parts = [match.groups() for match in numbered if match]
            highest = max((int(channel) for _, channel, _ in parts), default=0)
            count = len(description.get("channel_names") or description.get("modality") or ()) or highest + 1
            if highest == 0 and count > 1 and _holds_channels(folder / images / min(image_names, default=""), count):
                count = 1
            names = {case + suffix for case, _, suffix in parts}
        elif description:
            stray = min(name for name, match in zip(image_names, numbered) if not match or name in label_names)
            raise ValueError(f"{images}/{stray} lacks its channel number, as in {_channel(stray, 0)}")
        else:
            count, names = 0, image_names
        sections[section] = [
            {"image": _channels(f"{images}/{name}", count), **({"label": f"{labels}/{name}"} if label_names else {})}
            for name in sorted(names | label_names)
        ]
    return sections


def _holds_channels(path: Path, count: int) -> bool:
    """Whether one file holds all channels, as a colour picture ``CASE_0000.png`` does, though each one is named."""
    from voxlint.readers import FileReader

    try:
        header = FileReader().header(path)
    except Unreadable:
        return path.suffix.lower() in (".png", ".bmp", ".tif", ".tiff") and count in (3, 4)
    return header.channel_dim is not None and header.shape[header.channel_dim] == count


def _names(folder: Path, ending: str | None) -> set[str]:
    names = (path.name for path in folder.glob("[!.]*"))
    return {name for name in names if (name.endswith(ending) if ending else IMAGE_SUFFIX.search(name))}


def _channel(name: str, number: int) -> str:
    return IMAGE_SUFFIX.sub(rf"_{number:04d}\g<0>", name)


def _channels(name: str, count: int) -> str | list[str]:
    """The files of one case; ``count`` is 0 where names carry no channel number."""
    files = [_channel(name, number) for number in range(count)] or [name]
    return files if len(files) > 1 else files[0]
