"""The library calls that hand settings to a program: argument parsers, namespaces and config files."""

from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path

import yaml

from voxlint.runtime.drafts import read_text
from voxlint.source.reading.batches import one_of
from voxlint.source.reading.operations import call_builtin
from voxlint.source.reading.terms import Call, Imported, Instance, Member, Term, Unknown, snapshot

LARGEST_CONFIG = 200_000  # bytes

_NAMESPACES = ("Namespace", "SimpleNamespace")
# These give back what they are given, at most with its entries as attributes, which is how dictionaries are read here.
_WRAPPERS = (
    *("copy.copy", "copy.deepcopy", "collections.OrderedDict", "easydict.EasyDict", "addict.Dict", "box.Box"),
    *("munch.Munch", "munch.munchify", "munch.Munch.fromDict", "omegaconf.OmegaConf.create", "omegaconf.DictConfig"),
    *("omegaconf.OmegaConf.to_container", "omegaconf.OmegaConf.to_object"),
)
# These give back the very loader or network, as far as its batches and outputs go.
_SAME_OBJECT = ("tqdm", "DataParallel", "DistributedDataParallel", "convert_sync_batchnorm")
_SAME_FILE = ("open", "read", "read_text", "resolve", "absolute", "abspath", "realpath")
_LOADERS = ("json.load", "json.loads", "yaml.load", "yaml.safe_load", "yaml.full_load", "omegaconf.OmegaConf.load")


class Parser(Instance):
    """An ``ArgumentParser`` or one of its groups. Its attributes are the defaults."""


def library_result(call: Call, folders: list[Path]) -> Term:
    """What a library's function returns, or else the call itself. Relative paths start from one of ``folders``."""
    name, first = call.callee.name, call.args[0] if call.args else None
    if call.kind == "ArgumentParser":
        parents = call.kwargs.get("parents")
        inherited = [each for each in parents if isinstance(each, Parser)] if isinstance(parents, list) else []
        return Parser("args", attributes={k: v for parent in inherited for k, v in parent.attributes.items()})
    if call.kind in _NAMESPACES:
        return Instance("args", attributes=dict(call.kwargs))
    if (call.kind in _SAME_OBJECT or name == "torch.compile") and call.args:
        return first
    if name.startswith("monai.utils.") and call.kind == "first":
        return one_of(first) or call
    if name in _WRAPPERS:
        if isinstance(first, Instance):
            return Instance(first.name, first.call, snapshot(first.attributes), first.base)
        return first if call.args else dict(call.kwargs)
    if name == "dataclasses.field":
        return call.kwargs.get("default", call)
    if name.startswith("os.path.") and (path := _path(call)):
        return str(path)
    if name in ("os.getenv", "os.environ.get") and isinstance(call.argument(1, "default"), str | int | float):
        return call.argument(1, "default")
    if name in ("monai.utils.ensure_tuple", "monai.utils.misc.ensure_tuple") and isinstance(first, str | list | tuple):
        return (first,) if isinstance(first, str) else tuple(first)
    if name == "json.loads" and isinstance(first, str):
        with suppress(ValueError):
            return json.loads(first)
    if name in _LOADERS:
        return _config(_path(first), folders)
    return call


def _path(term: Term) -> Path | None:
    """The file that a path, an open file or its text stands for."""
    if isinstance(term, Member):
        owner = _path(term.owner)
        if owner and term.name == "parent":
            return owner.parent
        return owner if term.name in _SAME_FILE else None
    if not isinstance(term, Call):
        return Path(term) if isinstance(term, str) else None
    if isinstance(term.callee, Member):
        return _path(term.callee)
    joins = term.kind in ("Path", "join", "truediv")
    parts = [_path(each) for each in term.args[: None if joins else 1]]
    if not parts or None in parts or not (joins or term.kind in (*_SAME_FILE, "dirname")):
        return None
    path = Path(*filter(None, parts))
    return path.parent if term.kind == "dirname" else path


def _config(name: Path | None, folders: list[Path]) -> Term:
    if name is None:
        return Unknown("config")
    for folder in folders:
        path = folder / name
        try:
            if path.is_file() and path.stat().st_size <= LARGEST_CONFIG:
                text = read_text(path)
                return _without_references(json.loads(text) if path.suffix == ".json" else yaml.safe_load(text))
        except (OSError, ValueError, yaml.YAMLError):
            break
    return Unknown("config")


def _without_references(value: Term) -> Term:
    """A config with unknowns for the strings that config systems fill in, such as ``${size}`` and ``@size``."""
    if isinstance(value, list):
        return list(map(_without_references, value))
    if isinstance(value, dict):
        return {key: _without_references(each) for key, each in value.items()}
    return Unknown(value) if isinstance(value, str) and value.startswith(("$", "@", "???")) else value


def parser_result(parser: Parser, method: str, args: list[Term], kwargs: dict[str, Term]) -> Term:
    if method == "add_argument" and (flags := [flag for flag in args if isinstance(flag, str)]):
        name = next((flag for flag in flags if flag.startswith("--")), flags[0]).lstrip("-").replace("-", "_")
        name = kwargs["dest"] if isinstance(kwargs.get("dest"), str) else name
        default = _default(kwargs)
        # An option with no default is one that the user gives.
        parser.attributes.setdefault(name, Unknown(f"args.{name}") if default is None else default)
    elif method == "set_defaults":
        parser.attributes.update(kwargs)
    elif method.startswith("parse_"):
        parsed = Instance("args", attributes=snapshot(parser.attributes))
        return (parsed, Unknown("the other arguments")) if "known" in method else parsed
    return parser


def _default(options: dict[str, Term]) -> Term:
    action, convert = options.get("action"), options.get("type")
    default = options.get("default", action == "store_false" if action in ("store_true", "store_false") else None)
    if options.get("required") is True:
        return None
    if isinstance(default, str) and convert is not None:
        name = convert.name.removeprefix("builtins.") if isinstance(convert, Imported) else ""
        return call_builtin(name, [default], {}) if name in ("int", "float", "str") else None
    return default
