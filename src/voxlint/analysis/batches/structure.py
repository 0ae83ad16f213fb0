"""Items whose keys, lists or kinds of value do not batch."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import permutations

from monai.data import list_data_collate
from torch.utils.data import default_collate

from voxlint.analysis.batches.fault import MOST_GROUPS, Batches, Fault, key_name
from voxlint.analysis.batches.sizes import is_padded, span_verdict
from voxlint.model.layout import Layout, Leaf
from voxlint.model.size import Shape, highest, lowest, show
from voxlint.model.wording import counted
from voxlint.runtime.structure import REVERSED, SPARSE, SWAPPED, WORDS
from voxlint.trace.collate import stand_in_failure
from voxlint.trace.collate_census import Place
from voxlint.trace.collate_stand_ins import ARRAYS

CODE = "batch-structure"
MOST_MISSING = 8  # keys named for one dictionary

_RAGGED = "RuntimeError: each element in list of batch should be of equal size"
_NOUNS = {"meta": "a MetaTensor", "tensor": "a tensor", "array": "a NumPy array", "text": "a string"}
_FIXES = {
    "NoneType": "put a value of the usual type in place of None, or drop <>",
    "PosixPath": "convert <> with str()",
    "WindowsPath": "convert <> with str()",
    REVERSED: "call .copy() on <> after flipping or rotating <it|them>",
    SWAPPED: "convert <> with .astype(np.float32), or another native type",
    WORDS: "convert <> to numbers, or to a list with .tolist()",
    SPARSE: "convert <> to a dense tensor, or pass a collate_fn that handles <it|them>",
}


def faults(batches: Batches, across: bool) -> Iterator[Fault]:
    """The faults of keys, types and containers that do not batch.

    ``across`` is false where no two layouts meet in a batch.
    """
    census = batches.census
    if across and (fault := _patches(batches)):
        yield fault
    knows_keys = len({layout.untraced for layout in census.layouts}) < 2  # or a gap would pass for a difference
    missing: Counter[Place] = Counter()
    dictionaries: dict[Place, list[int]] = {}
    for place, variants in census.places.items():
        if batches.style == "torch" and census.in_metadata(place):
            continue
        refused = list(_refused(batches, place))
        yield from refused
        if not across:
            continue
        if not refused and len(variants) > 1:
            yield from _mixed(batches, place)
        yield from _ragged(batches, place)
        parent = place[:-1]
        if knows_keys and place and parent in census.places and missing[parent] < MOST_MISSING:
            if parent not in dictionaries:
                dictionaries[parent] = census.split(parent, lambda leaf: leaf.kind).get("dict", [])
            if sum(map(len, variants.values())) < len(dictionaries[parent]):
                missing[parent] += 1
                yield from _missing(batches, place, dictionaries[parent])


def _fault(
    batches: Batches, place: Place, reason: str, groups: list[tuple[str, list[int]]], words: tuple[str, str, str | None]
) -> Fault:
    """A fault of items that differ in structure.

    ``groups`` starts with the usual one. ``words`` are the message, the fix and the exception.
    """
    (_, usual), odd = groups[0], groups[1:]
    cases = batches.census.cases(number for _, numbers in odd for number in numbers)
    details = batches.evidence(place, [*odd[:MOST_GROUPS], groups[0]], len(odd) - MOST_GROUPS)
    message = words[0].replace("<some>", batches.some(cases))
    examples = batches.pairs(usual[0], [numbers for _, numbers in odd])
    step = batches.cause(place)
    return Fault(CODE, "error", reason, place, cases, step, message, words[1], details, words[2], examples)


def noun_for(leaf: Leaf) -> str:
    if leaf.kind != "other":
        return _NOUNS.get(leaf.kind, f"a {leaf.kind}")
    return "None" if leaf.dtype == "NoneType" else f"{'an' if leaf.dtype[:1] in 'AEIOUaeiou' else 'a'} {leaf.dtype}"


def _failure(batches: Batches, place: Place, numbers: Sequence[int]) -> str | None:
    """What the default collate raises on just this place of these layouts. Sizes are another check's matter."""
    layouts = [batches.census.layouts[number].leaves for number in numbers]
    parts = [[leaf for leaf in leaves if leaf.path[: len(place)] == place] for leaves in layouts]
    if all(part and part[0].kind in ARRAYS for part in parts):
        parts = [[part[0]._replace(shape=(1,))] for part in parts]
    moved = [Layout(tuple(leaf._replace(path=leaf.path[len(place) :]) for leaf in part)) for part in parts]
    wrap = default_collate if batches.style == "torch" else lambda items: list_data_collate([(i,) for i in items])
    return stand_in_failure(wrap, moved)


def _refused(batches: Batches, place: Place) -> Iterator[Fault]:
    census = batches.census
    for leaf, numbers in census.split(place, lambda x: x._replace(shape=()) if x.kind == "other" else None).items():
        cases, noun = census.cases(numbers), noun_for(leaf)
        others = sorted(set(census.holders(place)) - set(numbers))
        where = f" in {batches.some(cases)}" if len(cases) < census.total else ""
        details = batches.evidence(place, [(noun, numbers)]) if where else ()
        code, fix = CODE, "convert <> to a tensor, number or string, drop <it|them>, or pass a collate_fn"
        if leaf.dtype.startswith("data set "):
            code, fix = "wrong-dataset", "put the tensor itself in the item, not a data set around it"
        elif leaf.dtype.startswith("class "):
            code, fix = "wrong-dataset", "make an instance, and put what it returns in the item"
        message = f"<> <is|are> {noun}{where}, which cannot be put in a batch"
        fix, raises = _FIXES.get(leaf.dtype, fix), _failure(batches, place, numbers[:1])
        examples = batches.pairs((others or numbers)[0], [numbers])
        step = batches.cause(place)
        yield Fault(code, "error", noun, place, cases, step, message, fix, details, raises, examples, refused=True)


def _mixed(batches: Batches, place: Place) -> Iterator[Fault]:
    groups = batches.census.split(place, lambda leaf: None if leaf.kind == "unknown" else leaf.kind)
    if len(groups) < 2:
        return
    examples = {leaf.kind: leaf for leaf in batches.census.places[place]}
    kinds = batches.census.ranked(groups)
    for pair in permutations(kinds, 2):
        if ARRAYS.issuperset(pair) and is_padded(batches, place):  # padding makes MetaTensors of both
            one, other = ({leaf.shape for leaf in batches.census.places[place] if leaf.kind == kind} for kind in pair)
            if one.isdisjoint(other):
                continue
        if raises := _failure(batches, place, [groups[kind][0] for kind in pair]):
            nouns = [noun_for(examples[kind]) for kind in kinds]
            message = f"<> <is|are> {' or '.join(nouns[1:])} in <some> and {nouns[0]} in the rest, which do not batch"
            named = [(noun, groups[kind]) for noun, kind in zip(nouns, kinds)]
            yield _fault(batches, place, "mixed", named, (message, f"make <> {nouns[0]} in every case", raises))
            return


def _ragged(batches: Batches, place: Place) -> Iterator[Fault]:
    lengths = batches.census.split(place, lambda leaf: leaf.shape if leaf.kind == "list" and leaf.shape else None)
    if fault := _unequal_lengths(batches, place, lengths, "<> <is a list|are lists>"):
        yield fault


def _unequal_lengths(batches: Batches, place: Place, lengths: dict[Shape, list[int]], subject: str) -> Fault | None:
    if not lengths:
        return None
    usual, *others = batches.census.ranked(lengths)
    odd = [shape for shape in others if any(_excludes(pair) for pair in zip(shape, usual))]
    fix = "pad <> to one length, or pass a collate_fn that does not look inside <it|them>"
    if odd:
        some = show(odd[0]) + (f" or {counted(len(odd) - 1, 'other')}" if len(odd) > 1 else "")
        message = f"{subject} of length {some} in <some>, not {show(usual)}"
        named = [(f"length {show(shape)}", lengths[shape]) for shape in (usual, *odd)]
        fault = _fault(batches, place, "ragged", named, (message, fix, _RAGGED))
        details = fault.details + batches.chance(list(lengths.values()))
        return fault._replace(details=details, consequence="batches will not form")
    for shape, numbers in lengths.items():
        for severity in filter(None, map(span_verdict, shape)):
            message = f"{subject} of length {show(shape)}; batches will not form where that differs"
            fault = _fault(batches, place, "ragged", [("", numbers)] * 2, (message, fix, _RAGGED))
            return fault._replace(severity=severity, details=())
    return None


def _excludes(sizes: Shape) -> bool:
    return max(map(lowest, sizes)) > min(map(highest, sizes))


def _missing(batches: Batches, place: Place, dictionaries: list[int]) -> Iterator[Fault]:
    present = sorted(set(batches.census.holders(place)) & set(dictionaries))
    if not present:
        return
    absent = sorted(set(dictionaries) - set(present))
    groups = [("present", present), ("absent", absent)]
    if batches.census.count(present) < batches.census.count(absent):
        groups.reverse()
    state = "missing from" if groups[1][0] == "absent" else "present only in"
    message = f"<> <is|are> {state} <some>, and every item of a batch needs the keys of the first"
    fix = "give <> to every case, or drop <it|them> before batching"
    yield _fault(batches, place, "missing", groups, (message, fix, f"KeyError: {key_name(place[-1], len(place) > 1)}"))


def _patches(batches: Batches) -> Fault | None:
    lengths: dict[Shape, list[int]] = {}
    depths: dict[int, list[int]] = {}
    flattened = batches.style != "torch"
    for number, layout in enumerate(batches.census.layouts):
        if not layout.leaves or layout.leaves[0].path or layout.leaves[0].kind != "unknown":
            depths.setdefault(len(layout.patches), []).append(number)
            lengths.setdefault(layout.patches[flattened:], []).append(number)
    if len(depths) < 2:
        return _unequal_lengths(batches, (), lengths, "the patches are in a list")
    ranked = batches.census.ranked(depths)
    nouns = [("a single item", "a list of patches", "nested lists of patches")[min(depth, 2)] for depth in ranked]
    message = f"<some> give {nouns[1]} and the rest {nouns[0]}, which do not batch"
    crop = batches.spelling.name("RandSpatialCropSamples")
    fix = f"return a list of patches every time, if only of one, as {crop} does"
    raises = "TypeError: list indices must be integers or slices, not str"
    named = [(noun, depths[depth]) for noun, depth in zip(nouns, ranked)]
    return _fault(batches, (), "patches", named, (message, fix, raises))
