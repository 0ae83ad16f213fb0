"""Evaluates names, attributes and calls: the project's functions are followed, and a library's calls are recorded."""

from __future__ import annotations

import ast
import builtins
import os
from contextlib import suppress

from voxlint.source.files import SourceFile, Written
from voxlint.source.reading.batches import is_batch, is_loader, one_of, only_moves, root_of
from voxlint.source.reading.code_path import CodePath
from voxlint.source.reading.expressions import OutOfSteps
from voxlint.source.reading.hydra_programs import Section, config_for, instantiation
from voxlint.source.reading.libraries import Parser, library_result, parser_result
from voxlint.source.reading.operations import call_builtin, call_method
from voxlint.source.reading.project import Project, is_module
from voxlint.source.reading.statements import Statements
from voxlint.source.reading.terms import (
    OPAQUE,
    SPREAD,
    Bindings,
    Bound,
    Call,
    Class,
    Function,
    Imported,
    Instance,
    Member,
    Module,
    Super,
    Term,
    Unknown,
    describe,
    last_name,
    snapshot,
)
from voxlint.source.reading.traffic import inference, is_from, is_lightning, run_engine
from voxlint.source.reading.traffic import is_module as is_torch_module

MOST_STEPS = 200_000  # of one path
STEPS_OF_A_HELPER = 3000  # of a call into a file that has nothing to do with pipelines
DEEPEST = 12  # calls within calls


class Evaluator(Statements):
    """Evaluates a project's code along one path, and records the pipelines and loaders that it makes."""

    def __init__(self, project: Project, path: CodePath) -> None:
        self.project, self.path, self.steps_left = project, path, MOST_STEPS
        self.defined, self.lists, self.reads, self.doubts, self.guards = {}, [], [], 0, 0
        self.reached: set[ast.AST] = set()  # the calls that were evaluated and the functions that were entered
        self.pipelines: list[tuple[Call, Written, Bindings]] = []
        self.loaders: list[Call] = []
        self.on_batches: list[Call] = []  # the calls of objects, such as networks and losses, on a loader's batches
        self.returned: list[Term] = []  # what the project's functions gave
        self.instances: dict[Class, Instance] = {}  # the latest of each class
        self._modules: dict[SourceFile, Bindings] = {}
        self._stack: list[ast.AST] = []

    def module(self, file: SourceFile, name: str = "imported") -> Bindings:
        if file not in self._modules:
            scope = self._modules[file] = Bindings(file, names={"__name__": name, "__file__": str(file.path)})
            for statement in file.tree.body:  # as in a notebook, a statement that fails does not end the rest
                with suppress(OutOfSteps, RecursionError):
                    self.run([statement], scope)
        return self._modules[file]

    def lookup(self, name: str, scope: Bindings) -> Term:
        holder: Bindings | None = scope
        while holder:
            if name in holder.names:
                term = holder.names[name]
                return self._resolved(term) if type(term) is Module else term
            holder = holder.parent
        stars = [star for each in scope.chain() for star in each.stars]
        libraries: list[Imported] = []
        for star in stars[::-1]:
            if isinstance(star, Imported):
                libraries.append(star)
            elif file := self.project.file_of(star.stem):
                source = self.module(file)
                if name in source.names:
                    return self.lookup(name, source)
                stars += [each for each in source.stars if each not in stars]
        if len(stars) > sum(len(each.stars) for each in scope.chain()):
            return self.lookup(name, Bindings(scope.file, stars=stars))
        if hasattr(builtins, name):
            return Imported(f"builtins.{name}")
        libraries.sort(key=lambda star: (star.name != "monai.transforms", not star.name.startswith("monai")))
        return Imported(f"{libraries[0].name}.{name}", False) if libraries else Unknown(name)

    def _resolved(self, module: Module) -> Term:
        if not module.member:
            return module
        inner = os.path.join(module.stem, module.member)
        if is_module(inner) and not os.path.isfile(f"{module.stem}.py"):
            file = self.project.file_of(module.stem)
            held = self.module(file).names.get(module.member, module) if file else module
            if held == module:
                return Module(inner)
        file = self.project.file_of(module.stem)
        return self.lookup(module.member, self.module(file)) if file else Unknown(module.member)

    def attribute(self, owner: Term, name: str) -> Term:
        if isinstance(owner, Imported):
            return Imported(f"{owner.name}.{name}", owner.certain)
        if isinstance(owner, Module):
            return self._resolved(Module(owner.stem, name))
        if isinstance(owner, Instance | Class | Super):
            return self._member(owner, name)
        if isinstance(owner, Call):
            if name == "transforms" and owner.kind == "Compose":
                steps = owner.argument(0, name)
                return tuple(steps) if isinstance(steps, list) else steps
            return Member(owner, name)
        if isinstance(owner, dict) and name in owner and not hasattr(dict, name):
            return owner[name]
        if isinstance(owner, Member) or (not isinstance(owner, OPAQUE) and hasattr(owner, name)):
            return Member(owner, name)
        if name == "value" and isinstance(owner, str | int):  # a member of one of the project's enums
            return owner
        return Unknown(f"{describe(owner)}.{name}")

    def _member(self, owner: Instance | Class | Super, name: str) -> Term:
        if isinstance(owner, Parser):
            return Member(owner, name)
        if isinstance(owner, Instance) and (name in owner.attributes or name == "__dict__"):
            return owner.attributes.get(name, owner.attributes)
        instance = owner.instance if isinstance(owner, Super) else owner
        kind: Term = instance
        if not isinstance(instance, Class):
            kind = instance.call.callee if instance.call else None
        try:
            if kind is None:
                raise KeyError(name)
            found = kind.find(name, getattr(owner, "after", None))
        except KeyError:
            is_hook = name in ("__init__", "save_hyperparameters") or (
                is_torch_module(instance) and only_moves(name, [])
            )
            return Member(instance, name) if is_hook else Unknown(f"{instance.name}.{name}")
        if not isinstance(found, Function) or found.is_decorated("staticmethod"):
            return self._resolved(found) if isinstance(found, Module) else found
        if found.is_decorated("classmethod"):
            return Bound(found, kind)
        if isinstance(instance, Instance) and found.is_decorated("property", "cached_property"):
            return self.enter(found, [instance], {})
        return Bound(found, instance) if isinstance(instance, Instance) else found

    def call(self, callee: Term, args: list[Term], kwargs: dict[str, Term], node: ast.Call, scope: Bindings) -> Term:
        self.reached.add(node)
        if isinstance(callee, Instance):
            method = self._member(callee, "forward" if is_lightning(callee) else "__call__")
            if isinstance(method, Bound) and (is_lightning(callee) or method.function.scope.file in self.project.sites):
                callee = method
        if isinstance(callee, Bound):
            return self.enter(callee.function, [callee.receiver, *args], kwargs, caller=node)
        if isinstance(callee, Function):
            return self.enter(callee, args, kwargs, caller=node)
        if isinstance(callee, Member):
            return self._call_member(callee, args, kwargs, node, scope)
        if isinstance(callee, Imported) and callee.name.startswith("builtins.") and callee.last != "open":
            return self._call_builtin(callee.last, args, kwargs, node, scope)
        if isinstance(callee, Call) and callee.kind == "partial" and callee.args:
            return self.call(callee.args[0], callee.args[1:] + args, callee.kwargs | kwargs, node, scope)
        if isinstance(callee, Call) and callee.kind == "Range" and len(args) == 1:  # it marks a step for a profiler
            return args[0]
        if isinstance(callee, Unknown):
            return Unknown(f"{callee.name}({', '.join(map(describe, args[:2]))})")
        return self._record(callee, args, kwargs, node, scope)

    def _record(self, callee: Term, args: list[Term], kwargs: dict[str, Term], node: ast.Call, scope: Bindings) -> Term:
        """Record a call of a class or of a library, and follow the few whose result bears on a pipeline."""
        call = Call(callee, snapshot(args), snapshot(kwargs))
        if call.kind[:1].isupper() or isinstance(callee, Class) or call.flows:
            call.place = scope.file.place(node)

        def apply(function: Term, arguments: list[Term]) -> Term:
            return self.call(function, arguments, {}, node, scope)

        if call.flows and call.place and not isinstance(callee, Class):
            call = inference(call, call.place, apply) or call
            if isinstance(call.callee, Call | Instance):
                self.on_batches += [] if self.doubts else [call]
                return call
        if isinstance(callee, Class):
            return self.instantiate(callee, call)
        if not isinstance(callee, Imported):
            return call
        if callee.is_compose:
            self.pipelines.append((call, node, scope))
        elif callee.last.endswith("DataLoader"):
            self.loaders.append(call)
        elif callee.name.startswith("hydra.utils.") and callee.last in ("instantiate", "call") and len(args) == 1:
            if isinstance(args[0], Section) and SPREAD not in kwargs:
                overrides = {name: each for name, each in kwargs.items() if not name.startswith("_")}
                left = self.run(*instantiation(args[0], overrides, self.project))
                return left.value if left and "_partial_" not in kwargs else call
        elif callee.name.startswith("monai.engines."):
            run_engine(call, apply)
        elif callee.name in ("itertools.chain", "itertools.chain.from_iterable"):
            parts = args if callee.last == "chain" else self.items(call.argument(0, ""))
            return [item for part in parts for item in self.items(part)]
        elif callee.last == "Fire" or (callee.name.startswith("torch.") and callee.last == "spawn"):
            started, given = call.argument(0, "fn"), kwargs.get("args")
            if isinstance(started, Function) and isinstance(given, tuple):
                return self.enter(started, [0, *given], {})
        return library_result(call, self.project.folders(scope.file))

    def _call_member(
        self, method: Member, args: list[Term], kwargs: dict[str, Term], node: ast.Call, scope: Bindings
    ) -> Term:
        owner, name = method.owner, method.name
        if isinstance(owner, Parser):
            return parser_result(owner, name, args, kwargs)
        if isinstance(owner, Instance) and name == "save_hyperparameters":
            owner.attributes["hparams"] = Instance("hparams", attributes=dict(scope.names))
        elif isinstance(owner, Call | Instance) and only_moves(name, [*args, *kwargs.values()]):
            return owner
        elif isinstance(owner, Call) and owner.kind == "Accelerator" and name == "prepare" and args:
            return tuple(args) if len(args) > 1 else args[0]
        elif isinstance(root := root_of(owner), Call) and _changes_in_place(name):
            root.edited = True
            root.items[Unknown(name)] = None
        elif isinstance(owner, Instance) and owner.call and name == "__init__":  # the constructor of a library's class
            bases = [base for base in owner.call.callee.lineage() if isinstance(base, Imported)]
            made = self.call(bases[0], args, kwargs, node, scope) if bases else None
            owner.base = made if isinstance(made, Call) else None
        elif isinstance(owner, Call) and owner.kind == "Compose" and name in ("flatten", "set_random_state"):
            return owner
        elif not isinstance(owner, OPAQUE):
            return call_method(owner, name, args, kwargs)
        return owner if name == "set_random_state" else Call(method, args, kwargs)

    def _call_builtin(
        self, name: str, args: list[Term], kwargs: dict[str, Term], node: ast.Call, scope: Bindings
    ) -> Term:
        first = args[0] if args else None
        if name == "super" and (found := _super_in(scope)):
            return found
        if is_loader(first) and name in ("iter", "next", "enumerate"):
            return {"iter": first, "next": one_of(first), "enumerate": [(Unknown("step"), one_of(first))]}[name]
        if name == "isinstance" and is_batch(first) and len(args) == 2:
            return call_builtin(name, [{}, args[1]], {})
        if name == "vars" and isinstance(first, Instance):
            return first.attributes
        if name == "sum" and len(args) == 2 and isinstance(args[1], list):
            return [item for part in (args[1], *self.items(first)) for item in self.items(part)]
        if name == "map" and len(args) == 2 and not isinstance(args[1], OPAQUE):
            return [self.call(first, [item], {}, node, scope) for item in self.items(args[1])]
        if name == "filter" and len(args) == 2 and first is None and not isinstance(args[1], OPAQUE):
            return [item for item in self.items(args[1]) if self.path.truth(item)]
        if name in ("getattr", "hasattr", "setattr") and len(args) > 1 and isinstance(args[1], str):
            return self._call_on_attribute(name, first, args[1], args[-1])
        return call_builtin(name, args, kwargs)

    def _call_on_attribute(self, builtin: str, owner: Term, name: str, value: Term) -> Term:
        """``getattr``, ``hasattr`` or ``setattr``, of which only the last uses ``value``."""
        if builtin == "setattr":
            return self.store(owner, name, value)
        found = self.attribute(owner, name)
        if builtin == "getattr" or isinstance(found, Unknown | Member | Imported):
            return found
        return True

    def instantiate(self, kind: Class, call: Call, given: bool = True) -> Instance:
        instance = self.instances[kind] = Instance("self", call)
        initialiser = self._member(instance, "__init__")
        if isinstance(initialiser, Bound):
            self.enter(initialiser.function, [instance, *call.args], call.kwargs, given)
        elif fields := _fields(kind):
            instance.attributes.update(dict(zip(fields, call.args)), **call.kwargs)
        elif bases := [base for base in kind.lineage() if isinstance(base, Imported)]:
            instance.base = Call(bases[0], call.args, call.kwargs, call.place)
        instance.is_made = True
        return instance

    def enter(
        self,
        function: Function,
        args: list[Term],
        kwargs: dict[str, Term],
        given: bool = True,
        caller: ast.Call | None = None,
    ) -> Term:
        """Call a function of the project. Without ``given``, nobody has been seen to call it."""
        node, unknown = function.node, Unknown(f"{function.name}({', '.join(map(describe, args[:2]))})")
        if node in self._stack or len(self._stack) > DEEPEST:
            return unknown
        self.reached.add(node)
        scope = Bindings(function.scope.file, function.scope, function=function)
        self._bind(scope, node.args, args or self._config(function), self._options(function) | kwargs, given)
        written = (*caller.args, *(each.value for each in caller.keywords)) if caller else ()
        literals = [each.value for each in written if isinstance(each, ast.Constant) and isinstance(each.value, str)]
        scope.fixed.update(name for name, value in scope.names.items() if any(value is each for each in literals))
        held_back = 0 if scope.file in self.project.users else max(self.steps_left - STEPS_OF_A_HELPER, 0)
        self.steps_left -= held_back
        self._stack.append(node)
        try:
            if isinstance(node, ast.Lambda):
                return self.evaluate(node.body, scope)
            left = self.run(node.body, scope)
            self.returned.append(scope.yielded or (left.value if left else None))
            return self.returned[-1]
        except OutOfSteps:
            if not held_back:
                raise
            return unknown
        finally:
            self.steps_left += held_back
            self._stack.pop()

    def _config(self, function: Function) -> list[Term]:
        """The config that ``hydra.main`` passes to a function."""
        for node in getattr(function.node, "decorator_list", ()):
            if last_name(node) == "main" and is_from(decorator := self.evaluate(node, function.scope), "hydra."):
                return [config_for(decorator, function.scope.file.path, self.project)]
        return []

    def _options(self, function: Function) -> dict[str, Term]:
        """The defaults that click's decorators pass to a command."""
        parser = Parser("options")
        for node in getattr(function.node, "decorator_list", ()):
            if last_name(node) == "option" and isinstance(option := self.evaluate(node, function.scope), Call):
                parser_result(parser, "add_argument", option.args, option.kwargs)
        return parser.attributes

    def _bind(
        self, scope: Bindings, form: ast.arguments, args: list[Term], kwargs: dict[str, Term], given: bool
    ) -> None:
        positional, kwargs = [*form.posonlyargs, *form.args], dict(kwargs)
        defaults = dict(zip(positional[::-1], form.defaults[::-1])) | dict(zip(form.kwonlyargs, form.kw_defaults))
        scope.names.update(zip((each.arg for each in positional), args))
        for parameter in (*positional[len(args) :], *form.kwonlyargs):
            name, default = parameter.arg, defaults.get(parameter)
            value = Unknown(name)
            if name in kwargs:
                value = kwargs.pop(name)
            elif default and SPREAD not in kwargs and (given or getattr(default, "value", 0) is not None):
                value = self.evaluate(default, scope.parent or scope)
            scope.names[name] = value
        if form.vararg:
            scope.names[form.vararg.arg] = tuple(args[len(positional) :])
        if form.kwarg:
            scope.names[form.kwarg.arg] = kwargs


def _super_in(scope: Bindings) -> Super | None:
    """What ``super()`` gives in a method whose receiver is known."""
    if not (scope.function and scope.function.owner):
        return None
    frame = next(each for each in scope.chain() if not each.parent or each.parent.function != scope.function)
    receiver = next(iter(frame.names.values()), None)
    return Super(receiver, scope.function.owner) if isinstance(receiver, Instance) else None


def _changes_in_place(method: str) -> bool:
    """Whether a method of a tensor, a dictionary or a network changes it."""
    is_torch_style = method.endswith("_") and not method.endswith("__")
    return is_torch_style or method in ("update", "setdefault", "add_module", "half", "register_forward_hook")


def _fields(kind: Class) -> list[str]:
    """The fields of a data class or the like."""
    classes = [each for each in kind.lineage() if isinstance(each, Class)]
    statements = (statement for each in reversed(classes) for statement in each.node.body)
    return list(dict.fromkeys(last_name(each.target) for each in statements if isinstance(each, ast.AnnAssign)))
