"""A pipeline as a tree of containers and numbered steps."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple

import monai
from monai.transforms import Compose, LazyTrait, LoadImage, LoadImaged, OneOf, RandomizableTrait, RandomOrder, SomeOf

from voxlint.engine.registry import Rule
from voxlint.engine.traits import Facts, Guide, Resampler, Trait
from voxlint.engine.wrappers import ARRAY_KEY, OverOneKey, keys_of, per_key, plain, unwrapped
from voxlint.model.names import BY_NAME, KeyRoles
from voxlint.model.store import Store

MONAI_VERSION = tuple(int(part) if part.isdigit() else 99 for part in monai.__version__.split("+")[0].split(".")[:2])
MAX_STEPS = 2000

_CONTAINERS: tuple[type, ...] = (OneOf, SomeOf, RandomOrder, Compose)
_LOADERS = frozenset((LoadImage, LoadImaged))
_GUIDES: dict[str, Literal["label", "weight"]] = {"w_key": "weight", "label_key": "label", "mask_key": "label"}


@dataclass(frozen=True, eq=False)
class PlanStep:
    """One numbered transform of a pipeline, with its rule."""

    index: int
    transform: Any  # takes a dictionary, also in an array pipeline
    original: Any  # as it stands in the user's pipeline
    name: str
    rule: Rule | None
    within: str
    keys: tuple[Hashable, ...]
    random: bool
    lazy_capable: bool
    traits: tuple[Trait, ...]
    _per_key: dict[str, tuple[Any, ...]] = field(default_factory=dict, init=False, repr=False)

    def has(self, trait: Trait) -> bool:
        return trait in self.traits

    @cached_property
    def array_transform(self) -> Any:
        """The array transform that does the work on each key. A rule finds only plain lists and dictionaries in it."""
        if self.rule is None:
            return unwrapped(self.transform, None)
        return plain(unwrapped(self.transform, self.rule.array_class))

    @property
    def spatial(self) -> bool:
        return Trait.SPATIAL in self.traits

    @property
    def on_arrays(self) -> bool:
        """Whether it stands in an array pipeline."""
        return self.transform is not self.original

    @property
    def loads(self) -> bool:
        """Whether it is one of MONAI's loaders. Unlike the trait, this holds for users' subclasses too."""
        return not _LOADERS.isdisjoint(type(self.original).__mro__)

    @property
    def resampler(self) -> Resampler | None:
        """The routine that resamples for it. Where there is one, ``mode`` names an interpolation, not a padding."""
        return self.rule.resampler if self.rule else None

    @property
    def chance(self) -> float:
        """The probability that it fires."""
        return getattr(self.transform, "prob", 1.0)

    @cached_property
    def facts(self) -> Facts:
        if self.rule is None:
            return Facts()
        facts, fields = self.rule.facts(self.array_transform), getattr(self.transform, "__dict__", {})
        guides = [Guide(fields[name], role, name) for name, role in _GUIDES.items() if fields.get(name) is not None]
        return facts._replace(guides=tuple(guides)) if guides else facts

    def per_key(self, name: str) -> tuple[Any, ...]:
        """An argument's entry for each key, which is ``None`` where the transform takes no such argument."""
        if name not in self._per_key:
            self._per_key[name] = per_key(self.transform, self.array_transform, name, self.keys)
        return self._per_key[name]

    @cached_property
    def allows_missing_keys(self) -> bool:
        return bool(self.option("allow_missing_keys"))

    def option(self, name: str, default: object = None) -> Any:
        """An argument that only the dictionary transform takes, such as the name of a further key."""
        return plain(getattr(self.transform, name, default))

    def argument(self, name: str, key: Hashable) -> Any:
        return self.per_key(name)[self.keys.index(key)] if key in self.keys else None

    def __str__(self) -> str:
        return f"step {self.index}, {self.name}"


@dataclass(frozen=True, eq=False)
class Container:
    """A ``Compose``, ``OneOf``, ``SomeOf`` or ``RandomOrder``, with the steps and containers in it."""

    kind: type
    transform: Any  # None for a bare list or a lone transform
    children: list[PlanStep | Container]
    first: int  # the number of its first step

    def steps(self) -> Iterator[PlanStep]:
        for child in self.children:
            if isinstance(child, Container):
                yield from child.steps()
            else:
                yield child


StepIds = Literal["kept", "by class", "of copies"]


class StepTracing(NamedTuple):
    """How MONAI tells that the step which it undoes is the one that was applied."""

    ids: StepIds = "by class"  # "of copies" where a loader's workers run copies of the steps, which never match
    cached: int = 0  # the steps that have run before any worker


class Plan:
    """A pipeline as voxlint reads it. With ``arrays``, it is given one value, which is traced under ``ARRAY_KEY``."""

    def __init__(
        self,
        transform: Any,
        find_rule: Callable[[object], Rule | None],
        arrays: bool = False,
        store: Store | None = None,
        roles: KeyRoles = BY_NAME,
    ) -> None:
        self.roles = roles
        self.store = store  # the cache that stands after its first steps
        self.step_tracing = StepTracing()
        self.transform, self.find_rule, self.arrays = transform, find_rule, arrays
        self.steps: list[PlanStep] = []
        is_list = isinstance(transform, list | tuple)
        if container_kind(transform):
            self.root = self._container(transform, "")
        else:
            children = transform if is_list else [transform]
            self.root = Container(Compose, None, [self._node(child, "") for child in children], 0)
        # A Compose makes its steps eager unless told otherwise; a lone transform decides for itself.
        self.lazy: bool | None = False if is_list else getattr(self.root.transform, "_lazy", None)

    def input_from(self, sample: Mapping[Hashable, object]) -> Any:
        """What the real pipeline is called with."""
        return sample[ARRAY_KEY] if self.arrays else dict(sample)

    def holders(self, step: PlanStep) -> list[Container]:
        """The containers around a step, outermost first."""
        found = [self.root]
        while step not in found[-1].children:
            found += [node for node in found[-1].children if isinstance(node, Container) and step in node.steps()]
        return found

    def _container(self, transform: Compose, within: str) -> Container:
        kind = container_kind(transform) or Compose
        first = len(self.steps)
        inside = within if kind is Compose else kind.__name__
        return Container(kind, transform, [self._node(child, inside) for child in transform.transforms], first)

    def _node(self, transform: object, within: str) -> PlanStep | Container:
        if container_kind(transform):
            return self._container(transform, within)
        if len(self.steps) >= MAX_STEPS:
            raise ValueError(f"the pipeline has more than {MAX_STEPS:,} steps, the most that voxlint checks")
        keyed = OverOneKey(transform) if self.arrays else transform
        transform = keyed.original if isinstance(keyed, OverOneKey) else transform
        rule = self.find_rule(keyed)
        step = PlanStep(
            len(self.steps),
            keyed,
            transform,
            _name(transform),
            rule,
            within,
            keys_of(keyed),
            bool(within) or (isinstance(transform, RandomizableTrait) and getattr(transform, "prob", 1) != 0),
            isinstance(transform, LazyTrait),
            rule.traits if rule else (),
        )
        self.steps.append(step)
        return step


def flatten(transform: object) -> list[Any]:
    """The transforms that are numbered as steps, in order."""
    return [step.transform for step in Plan(transform, lambda _: None).steps]


def container_kind(transform: object) -> type | None:
    if not isinstance(transform, Compose):
        return None
    return next((kind for kind in _CONTAINERS if type(transform).__call__ is kind.__call__), None)


def _name(transform: object) -> str:
    if isinstance(transform, partial):
        return _name(transform.func)
    return str(getattr(transform, "voxlint_name", None) or getattr(transform, "__name__", type(transform).__name__))
