"""Data lists on disk: JSON and YAML lists, tables, and nnU-Net raw folders."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from voxlint.data.datalist import nnunet
from voxlint.data.datalist.document import read_document, sections_of
from voxlint.data.datalist.entries import Sections, is_file_entry, located
from voxlint.data.datalist.table import read_table
from voxlint.model.wording import quoted

Purpose = Literal["training", "validation", "inference"]

_WORDS: dict[Purpose, str] = {
    "validation": r"val|valid\w*|eval\w*|dev",
    "inference": r"test\w*|infer\w*|predict\w*",
    "training": r"train\w*",
}
_FALLBACKS: dict[Purpose, tuple[Purpose, ...]] = {
    "training": ("training", "validation", "inference"),
    "validation": ("validation", "training", "inference"),
    "inference": ("inference", "validation", "training"),
}


def purpose_of(name: str) -> Purpose | None:
    """What a name such as ``val_loader`` or ``testing`` says that its data is for."""
    words = re.findall(r"[a-z]+", name.lower())
    return next((purpose for purpose, form in _WORDS.items() if any(re.fullmatch(form, w) for w in words)), None)


@dataclass(frozen=True)
class DataList:
    """The cases of a data list, by section."""

    sections: Sections  # a list without sections has one, named ""
    root: Path  # what relative paths start from
    loose_names: bool = False  # column names match the pipeline's keys in any letter case

    def names(self, purpose: Purpose | None = None) -> list[str]:
        """The sections for one purpose; with none, the training sections and all whose cases have the same keys."""
        for wanted in _FALLBACKS[purpose or "training"]:
            if names := [name for name in self.sections if (purpose_of(name) or "training") == wanted]:
                break
        if purpose:
            return names
        model = _form(self.sections[names[0]][0])
        return [name for name, cases in self.sections.items() if name in names or _form(cases[0]) == model]

    def cases(self, named: Collection[Hashable] = (), purpose: Purpose | None = None) -> list[dict[Any, Any]]:
        """The cases with absolute paths, for a pipeline whose steps name the keys ``named``, in order."""
        lone_key = "image" if "image" in named else next(iter(named), "image")
        spelling = {str(key).casefold(): key for key in named} if self.loose_names else {}
        cases, seen, root = [], set[str](), os.path.abspath(self.root)
        for name in self.names(purpose):
            # Folds list each case several times; a repeat within one section is kept, as a data set would keep it.
            entries = [entry for entry in self.sections[name] if not seen or repr(entry) not in seen]
            if len(self.sections) > 1:
                seen.update(map(repr, entries))
            for entry in entries:
                case = {}
                fields = entry if isinstance(entry, Mapping) else {lone_key: entry}
                for key, value in fields.items():
                    key = key if key in named else spelling.get(str(key).casefold(), key)
                    if key in named or not (purpose == "inference" and is_file_entry(value)):
                        case[key] = located(value, root, key in named)
                cases.append(case)
        return cases


def _form(entry: object) -> set[Any]:
    return set(entry) if isinstance(entry, Mapping) else set()


def read_datalist(source: str | Path, root: str | Path | None = None) -> DataList:
    """Read ``FILE``, ``FOLDER`` or ``FILE::section``. Raises ``ValueError`` with the cause where it cannot."""
    name, _, section = str(source).partition("::")
    path = Path(name).expanduser()
    if not path.exists():
        raise ValueError(f"the data list {name} does not exist")
    if root is not None and not Path(root).is_dir():
        raise ValueError(f"the data root {root} is not a folder")
    if (path / "dataset.json").is_file():
        path = path / "dataset.json"
    folder = Path(root or (path if path.is_dir() else path.parent))
    table = path.suffix.lower() in (".csv", ".tsv", ".txt")
    try:
        if path.is_dir():
            sections = nnunet.scan(folder, {})
        elif table:
            sections = read_table(path)
        else:
            document = read_document(path)
            sections = nnunet.sections_of(document, folder) or sections_of(document)
    except UnicodeDecodeError:
        raise ValueError(f"cannot read the data list {path}: it is not UTF-8 text; save it as UTF-8") from None
    except (OSError, ValueError) as error:
        raise ValueError(f"cannot read the data list {path}: {error}") from None
    sections = {title: cases for title, cases in sections.items() if cases}
    if not sections:
        raise ValueError(f"the data list {path} holds no cases")
    if section:
        chosen = {title: cases for title, cases in sections.items() if f"{title}#".startswith(f"{section}#")}
        if not chosen:
            has = f"it has {quoted(sections)}" if any(sections) else "it is one plain list"
            raise ValueError(f"the data list {path} has no cases in a section '{section}'; {has}")
        sections = chosen
    return DataList(sections, folder, table)
