"""Loads and checks ``file.py:name`` and ``module:name``."""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any, TypeGuard

from monai.transforms import Compose, Transform
from torch.utils.data import DataLoader, Dataset

from voxlint.api.comparison import differences
from voxlint.api.datasets import check_dataset
from voxlint.api.pipeline import run_check
from voxlint.data.construction import named_keys
from voxlint.data.datalist import Purpose, purpose_of
from voxlint.model.finding import gravest_first
from voxlint.model.layout import Batching
from voxlint.model.wording import quoted
from voxlint.report.report import Report
from voxlint.runtime.errors import public_error_text, require_theirs
from voxlint.source.options import CheckOptions
from voxlint.source.running.crashes import removed_name
from voxlint.source.running.origins import own_frames

_WHOLE = (Compose, Dataset, DataLoader)
_ALONE = "; a file without a name is searched for its pipelines, and voxlint run checks a whole program"


class NamedTargets:
    """It leaves the user's folders importable, and so belongs in a process of its own."""

    def __init__(self, options: CheckOptions) -> None:
        self._options = options
        self._modules: dict[str, ModuleType] = {}
        self._subjects: dict[str, object] = {}  # by title

    def load(self, target: str) -> None:
        """Raises ``ValueError`` with the cause."""
        named = re.fullmatch(r"(.*?):+([\w.]*)(?:\(\))?", target)
        source, name = named.groups() if named else (target, "")
        if source not in self._modules:
            self._modules[source] = _module(source)
        found = _lookup(self._modules[source], source, name)
        if _is_factory(found, target):
            with _running(target):
                found = found()
        self._subjects.update({target + suffix: subject for suffix, subject in _subjects(found, target).items()})

    def reports(self) -> Iterator[tuple[Report, object]]:
        """Each with what it is about. Validation and inference are compared with the nearest training before them."""
        trainers = [title for title in self._subjects if _purpose(title) == "training"]
        trainer = next(iter(trainers), None)
        for title, subject in self._subjects.items():
            report = _check(subject, title, self._options)
            trainer = title if title in trainers else trainer
            if trainer and _purpose(title) in ("validation", "inference"):
                report = self._compared(report, subject, trainer)
            yield replace(report, title=title), subject

    def _compared(self, report: Report, subject: object, trainer: str) -> Report:
        data, trained = self._options.data, self._subjects[trainer]
        pair = [_transform_of(each) for each in (trained, subject)]
        if None in pair or not all(map(named_keys, pair)):
            return replace(report, unchecked=(*report.unchecked, "how it differs from training"))
        cases = data.cases(named_keys(pair[0]), "training") if data else getattr(_dataset_of(trained), "data", None)
        sample = cases[0] if isinstance(cases, list) and cases and isinstance(cases[0], Mapping) else None
        given = {name: getattr(self._options, name) for name in ("labels", "ignore", "timeout")}
        found = differences(pair[0], pair[1], report, Path(trainer).name, sample=sample, **given)
        return replace(report, findings=gravest_first([*report.findings, *found]))


def _purpose(title: str) -> Purpose | None:
    """By the object's name, or else the file's. A function that returns a pair gives training first."""
    source, _, name = title.rpartition(":")
    by_position: dict[str, Purpose] = {"[0]": "training", "[1]": "validation"}
    return by_position.get(name[-3:]) or purpose_of(name.rpartition("[")[2]) or purpose_of(Path(source).stem)


def _dataset_of(subject: object) -> object:
    return subject.dataset if isinstance(subject, DataLoader) else subject


def _transform_of(subject: object) -> object:
    held = _dataset_of(subject)
    return getattr(held, "transform", None) if isinstance(held, Dataset) else held


def _module(source: str) -> ModuleType:
    file = Path(source).expanduser() if source.endswith(".py") else None
    if file and not file.is_file():
        raise ValueError(f"{source} does not exist")
    if not file and not all(part.isidentifier() for part in source.split(".")):
        problem = "cannot be imported" if Path(source).exists() else "does not exist"
        raise ValueError(f"{source} {problem}; a target is a folder, a .py file, a notebook, FILE.py:name or a bundle")
    sys.path[:0] = map(str, [*([file.resolve().parent, _package(file)[0]] if file else []), Path.cwd()])
    with _running(source):
        return _run_file(file) if file else import_module(source)


@contextmanager
def _running(what: str) -> Iterator[None]:
    """Run the user's code as if it had no arguments, and turn its failure into one line."""
    argv, sys.argv = sys.argv, [what]
    try:
        yield
    except SystemExit:
        raise ValueError(f'loading {what} exits; put its script code under if __name__ == "__main__"') from None
    except Exception as error:
        require_theirs(error)
        place = "".join(f" at {line.location}" for _, line in own_frames(error)[:1])
        removed = removed_name(error)
        cause = f"{removed.message}; {removed.fix}" if removed else public_error_text(error)
        raise ValueError(f"loading {what} fails{place}: {cause}") from None
    finally:
        sys.argv = argv


def _package(file: Path) -> tuple[Path, list[str]]:
    """The folder above a file's package, and the file's dotted name from there."""
    parts, folder = [file.stem], file.resolve().parent
    while (folder / "__init__.py").is_file():
        parts, folder = [folder.name, *parts], folder.parent
    return folder, parts


def _run_file(file: Path) -> ModuleType:
    """Import a file under its own name, within its package if it has one, so that relative imports work."""
    parts = _package(file)[1]
    if len(parts) > 1 and parts[0] not in sys.modules and parts[0] != file.stem and all(map(str.isidentifier, parts)):
        return import_module(".".join(parts))
    spec: Any = spec_from_file_location(
        file.stem if file.stem not in sys.modules else f"_target_{file.stem}", file.resolve()
    )
    module = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _lookup(module: ModuleType, source: str, name: str) -> object:
    found: object = module
    for part in name.split("."):
        if isinstance(found, Mapping) and part in found:
            found = found[part]
        elif part and hasattr(found, part):
            found = getattr(found, part)
        else:
            entries = vars(module).items()
            choices = [key for key, value in entries if isinstance(value, _WHOLE)]
            problem = f"{source} has no '{name}'" if name else f"say what to check, as in {source}:name"
            raise ValueError(problem + (f"; it defines {quoted(choices)}" if choices else _ALONE))
    return found


def _is_factory(found: object, target: str) -> TypeGuard[Callable[[], object]]:
    if not callable(found):
        return False
    if not (inspect.isroutine(found) or isinstance(found, type | partial) or hasattr(found, "__wrapped__")):
        return False
    try:
        inspect.signature(found).bind()
    except TypeError as error:
        raise ValueError(f"cannot call {target}: {error}; name a function that takes no arguments") from None
    return True


def _subjects(found: object, target: str) -> dict[str, object]:
    """What to check, by the suffix of its title. Functions often return ``train, validation``."""
    if isinstance(found, tuple | list | Mapping):
        entries = dict(found.items() if isinstance(found, Mapping) else enumerate(found))
        whole = {f"[{key}]": value for key, value in entries.items() if isinstance(value, _WHOLE)}
        has_data = any(isinstance(value, Dataset | DataLoader) for value in whole.values())
        has_steps = any(isinstance(value, Transform) and not isinstance(value, Compose) for value in entries.values())
        if whole and (has_data or not (has_steps or isinstance(found, list))):  # a list of Composes is one pipeline
            return whole
        if entries and not isinstance(found, Mapping) and any(map(callable, found)):
            return {"": found}
    elif callable(found) or isinstance(found, _WHOLE):
        return {"": found}
    raise ValueError(f"{target} gives {found!r:.60}, not a pipeline, a data set or a loader")


def _check(subject: object, target: str, options: CheckOptions) -> Report:
    given = {name: getattr(options, name) for name in ("labels", "ignore", "voxels", "timeout")}
    batching, data = Batching(options.batch_size or 2), options.data
    if isinstance(subject, Dataset | DataLoader):
        if data is None:
            return check_dataset(subject, keys=options.keys, batch_size=options.batch_size, **given)
        if isinstance(subject, DataLoader):
            batching = Batching(options.batch_size or subject.batch_size or 1, subject.collate_fn, subject.num_workers)
        if (subject := _transform_of(subject)) is None:
            raise ValueError(f"{target} has no transform to apply to --data; leave --data out to check its own items")
    return run_check(subject, options.keys, data.cases(named_keys(subject)) if data else None, batching, **given)
