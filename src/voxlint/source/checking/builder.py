"""Builds real transforms from recipes. It runs the project's definitions, so it belongs in a worker."""

from __future__ import annotations
import __future__

import ast
import inspect
import re
from collections.abc import Callable, Hashable
from contextlib import nullcontext, suppress
from functools import cache
from importlib import import_module
from inspect import Parameter
from types import ModuleType
from typing import Any, NamedTuple, NoReturn
from zlib import crc32

import monai.transforms
from monai.utils import ensure_tuple

from voxlint.checks.removed_transform import removed_in
from voxlint.data.bundle.expressions import no_networks, require_harmless
from voxlint.data.construction import Construction, Unbuildable, UnbuiltStep, reason
from voxlint.data.pins import Pin
from voxlint.model.finding import Finding
from voxlint.runtime.calls import user_call
from voxlint.runtime.errors import SideEffect, call_out, require_theirs
from voxlint.runtime.memory import room_for_a_constant
from voxlint.source.checking.assumptions import LEFT_OUT, Assumptions, unknown_value
from voxlint.source.files import Place
from voxlint.source.reading.recipes import Definition, Record
from voxlint.source.reading.terms import SPREAD, Call, Imported, Member, Term, Unknown, describe

# The functions that are called to get an argument. Any other may need data, or take long.
_COMPUTING = re.compile(
    r"(operator|math|builtins(?!\.open)|numpy(?!\.(load|fromfile|genfromtxt|memmap|random)))\..*|functools\.partial"
    r"|monai\..*optional_import|torch\.(tensor|as_tensor|ones|zeros|eye|arange)|monai\.(transforms|utils)\.(?!.*(set_|download)).*"
)


class BuildFault(NamedTuple):
    finding: Finding
    place: Place


class _Missing(Unbuildable):
    """Something cannot be built, because it needs a value that is not known."""

    def __init__(self, name: str) -> None:
        super().__init__(f"it needs {unknown_value(name)}")


class _Namespace:
    """Parsed arguments or other settings, as far as they are known. Code that asks for others is not analysed."""

    def __getattr__(self, name: str) -> object:
        if name.startswith("_") or name in ("keys", "voxlint_name", "voxlint_unknown"):
            raise AttributeError(name)
        raise SideEffect(f"it needs the setting '{name}', which only a run would give")


class _Unavailable:
    """Takes the place of a value that could not be built, which a definition may use only where it never runs."""

    def __init__(self, why: str) -> None:
        self._why = why

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise SideEffect(self._why)

    def __getattr__(self, name: str) -> object:
        if name.startswith("_"):
            raise AttributeError(name)
        self._refuse()


for _use in ("call", "bool", "iter", "len", "getitem", "contains", "index", "float", "eq", "lt", "gt", "le", "ge"):
    setattr(_Unavailable, f"__{_use}__", _Unavailable._refuse)
for _use in ("add", "sub", "mul", "truediv", "floordiv", "radd", "rsub", "rmul", "rtruediv", "mro_entries", "fspath"):
    setattr(_Unavailable, f"__{_use}__", _Unavailable._refuse)


class SourceBuilder:
    """Builds the recipes of one pipeline, each once, and records the faults and the made-up values."""

    def __init__(self, assumptions: Assumptions, pin: Pin | None = None) -> None:
        self.faults: list[BuildFault] = []
        self.assumed: dict[int, list[str]] = {}  # the parameters that got made-up values, by the id of the step
        self.singles: dict[int, tuple[str, ...]] = {}  # the parameters that got no list, likewise
        self.unchecked: list[str] = []
        self._assumptions, self.pin = assumptions, pin
        self._places: dict[int, tuple[object, Place]] = {}
        self._built: dict[Term, object] = {}
        self._namespaces: list[dict[str, object]] = []

    def place_of(self, step: object) -> Place | None:
        return self._places.get(id(step), (None, None))[1]

    def step(self, recipe: Term) -> object:
        """The transform for a recipe, or a placeholder where it cannot be built."""
        try:
            with no_networks():
                return self.value(recipe)
        except Unbuildable as error:
            is_call = isinstance(recipe, Call)
            unbuilt = UnbuiltStep((is_call and recipe.kind) or "an expression", str(error))
            if is_call and recipe.place:
                unbuilt.keys = self._keys(recipe)
                self._places[id(unbuilt)] = unbuilt, recipe.place
            return unbuilt

    def attempt(self, recipe: Call) -> object:
        """As ``value``, but a failure is forgotten, so that it can be tried in another way."""
        faults, built = len(self.faults), dict(self._built)
        try:
            return self.value(recipe)
        except Unbuildable:
            del self.faults[faults:]
            self._built = built
            raise

    def _keys(self, call: Call) -> tuple[Hashable, ...]:
        named = "keys" in call.kwargs or (call.args and re.search(r"(d|D|Dict)$", call.kind))
        with suppress(Unbuildable):
            keys = ensure_tuple(self.value(call.kwargs.get("keys", call.args[:1] and call.args[0]))) if named else ()
            # The project's own steps often touch more keys than they are given.
            return keys if all(isinstance(key, str) for key in keys) and isinstance(call.callee, Imported) else ()
        return ()

    def value(self, recipe: Term) -> Any:
        """The real object for a recipe. Raises ``Unbuildable``."""
        if isinstance(recipe, list | tuple):
            return type(recipe)(map(self.value, recipe))
        if isinstance(recipe, dict):
            return {key: self.value(each) for key, each in recipe.items()}
        if isinstance(recipe, Unknown):
            raise _Missing(recipe.name)
        if isinstance(recipe, Imported):
            try:
                return _imported(recipe.name)
            except Unbuildable as error:
                raise error if recipe.certain else _Missing(recipe.last) from None
        if isinstance(recipe, Member):
            with suppress(AttributeError):
                return getattr(self.value(recipe.owner), recipe.name)
            raise _Missing(describe(recipe))
        if isinstance(recipe, Record):
            namespace = _Namespace()
            vars(namespace).update(self.value(recipe.attributes))
            return namespace
        if not isinstance(recipe, Call | Definition):
            return recipe
        if recipe not in self._built:
            try:
                self._built[recipe] = self._call(recipe) if isinstance(recipe, Call) else self._define(recipe)
            except Unbuildable as error:
                self._built[recipe] = error
        built = self._built[recipe]
        if isinstance(built, Unbuildable):
            raise built
        return built

    def _define(self, definition: Definition) -> object:
        """Run one definition of the project's, and nothing else of its file."""
        node: Any = definition.node
        namespace: dict[str, object] = {"__name__": "__checked__"}
        self._built[definition] = pending = _Unavailable("its definition needs itself")
        self._namespaces.append(namespace)
        for name, need in definition.needs.items():
            try:
                namespace[name] = self.value(need)
            except Unbuildable as error:
                namespace[name] = _Unavailable(str(error))
        is_lambda = isinstance(node, ast.Lambda)
        tree = ast.Expression(node) if is_lambda else ast.Module([node], [])
        try:
            with user_call(f"definition {crc32(definition.filename.encode(), node.lineno)}"):
                flags = __future__.annotations.compiler_flag
                result = eval(compile(tree, definition.filename, "eval" if is_lambda else "exec", flags), namespace)
        except (Exception, SystemExit) as error:
            require_theirs(error)
            raise Unbuildable(reason(error)) from None
        made = result if is_lambda else namespace[definition.name]
        for other in self._namespaces:  # definitions may use each other
            other.update({name: made for name, held in other.items() if held is pending})
        return made

    def _call(self, call: Call) -> object:
        construction = Construction(call.kind, crc32(str(call.place).encode()), patient=False, pin=self.pin)
        try:
            made = self._construct(call, construction)
        finally:
            self.faults += [BuildFault(finding, call.place) for finding in construction.faults if call.place]
        if construction.unchecked:
            self.unchecked.append(construction.unchecked)
        if call.place:
            self._places[id(made)] = made, call.place
        return made

    def _construct(self, call: Call, construction: Construction) -> object:
        name = call.callee.name if isinstance(call.callee, Imported) else ""
        module, kwargs = name.rpartition(".")[0], dict(call.kwargs)
        if name == "torch.device":
            return "cpu"
        if SPREAD in kwargs:
            raise _Missing(kwargs[SPREAD].name)
        if not (call.place or _COMPUTING.fullmatch(name)):
            raise _Missing(describe(call))
        if name.startswith("monai.") and _is_absent(name) and (call.callee.certain or removed_in(call.kind)):
            callee, kwargs = construction.replaced(module, kwargs, "check the name against this version of MONAI")
        else:
            callee = self.value(call.callee)
        try:
            require_harmless(callee)
        except SideEffect as error:
            raise Unbuildable(str(error)) from None
        if not callable(callee):
            raise _Missing(describe(call))
        if not call.place:
            positional, named = self.value(call.args), self.value(kwargs)
            try:
                # MONAI's helpers may import a package, which takes more.
                with nullcontext() if name.startswith("monai.") else room_for_a_constant():
                    return call_out(callee, *positional, **named)
            except Exception as error:
                require_theirs(error)
                raise _Missing(describe(call)) from None
        named, positional, assumed = self._arguments(callee, call.args, kwargs)
        made = construction.call(callee, named, positional, sure=not assumed)
        self.singles[id(made)] = tuple(name for name, each in named.items() if not isinstance(each, list | tuple))
        if assumed:
            self.assumed[id(made)] = assumed
        return made

    def _arguments(
        self, callee: Callable[..., object], args: list[Term], kwargs: dict[str, Term]
    ) -> tuple[dict[str, object], list[object], list[str]]:
        """The arguments that can be passed by name, those that cannot, and the names of those that were made up."""
        parameters = _parameters(callee)
        names = [name for name, each in parameters.items() if each.kind is each.POSITIONAL_OR_KEYWORD]
        if any(isinstance(each, Unknown) and each.name.startswith("*") for each in args):
            raise _Missing(describe(args)[1:-1])
        if len(args) <= len(names) and not kwargs.keys() & names[: len(args)]:
            args, kwargs = [], {**dict(zip(names, args)), **kwargs}
        is_container = isinstance(callee, type) and issubclass(callee, monai.transforms.Compose)
        named, assumed = dict[str, object](), list[str]()
        for name, recipe in kwargs.items():
            if is_container and name == "transforms" and recipe is not None:
                steps = recipe if isinstance(recipe, list | tuple) else [recipe]
                named[name] = [self.step(each) for each in steps]
            elif name == "device":
                named[name] = None if recipe is None else "cpu"
            else:
                parameter = parameters.get(name) or Parameter(name, Parameter.KEYWORD_ONLY, default=None)
                named[name] = self._argument(recipe, parameter, assumed, True)
        resizes = callee in (monai.transforms.Resize, monai.transforms.Resized) and "size_mode" not in named
        if resizes and "spatial_size" in assumed and isinstance(named["spatial_size"], int):
            named["spatial_size"] = (named["spatial_size"],) * 3  # unlike other steps, it repeats no single size
        return {name: each for name, each in named.items() if each is not LEFT_OUT}, self.value(args), assumed

    def _argument(self, recipe: Term, parameter: Parameter, assumed: list[str], whole: bool) -> object:
        if isinstance(recipe, list | tuple):
            if len(recipe) == 1 and isinstance(recipe[0], Unknown) and "*" in recipe[0].name:  # any number of items
                return self._argument(recipe[0], parameter, assumed, whole)
            return type(recipe)(self._argument(each, parameter, assumed, False) for each in recipe)
        try:
            return self.value(recipe)
        except Unbuildable as error:
            try:
                value = self._assumptions.value(describe(recipe), parameter, whole)
            except Unbuildable as unknown:
                raise unknown if isinstance(error, _Missing) else error from None
            if parameter.name not in assumed:
                assumed.append(parameter.name)
            return value


def _parameters(callee: Callable[..., object]) -> dict[str, Parameter]:
    try:
        return dict(inspect.signature(callee).parameters)
    except (TypeError, ValueError):
        return {}


def _is_absent(name: str) -> bool:
    """Whether a module of MONAI's that can be imported lacks this name."""
    module = name.rpartition(".")[0]
    with suppress(Unbuildable):
        return isinstance(_imported(module), ModuleType) and isinstance(_import(name), Unbuildable)
    return False


def _imported(name: str) -> object:
    found = _import(name)
    if isinstance(found, Unbuildable):
        raise found
    return found


@cache
def _import(name: str) -> object:
    module, _, last = name.rpartition(".")
    owner = _import(module) if module else None
    if isinstance(owner, Unbuildable):
        return owner
    try:
        with user_call(f"import {crc32(name.encode())}"):
            if module and (hasattr(owner, last) or not hasattr(owner, "__path__")):
                return getattr(owner, last)
            return import_module(name)
    except (AttributeError, ModuleNotFoundError) as error:
        lacking = isinstance(error, AttributeError) or (module and error.name == name)
        if lacking and module.startswith("monai.transforms.") and hasattr(monai.transforms, last):
            return getattr(monai.transforms, last)  # it has moved within MONAI
        return Unbuildable(f"{module} has no '{last}'" if lacking else reason(error))
    except (Exception, SystemExit) as error:
        require_theirs(error)
        return Unbuildable(reason(error))
