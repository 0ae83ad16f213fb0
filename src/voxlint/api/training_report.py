"""Follows the checked loaders' batches to the score, and joins all that was found into one report."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from voxlint.checks import find_all, internal_error
from voxlint.model.causes import ACROSS_SPLITS, AFTER_THE_LOADER, fold
from voxlint.model.finding import Finding, Gap, Unchecked, Why, Wording, gravest_first
from voxlint.model.size import public
from voxlint.model.spelling import Spelling
from voxlint.model.step import Step
from voxlint.model.wording import listed, quoted
from voxlint.replay.confirm import Confirmation, Reproduction
from voxlint.replay.overlay import Preview
from voxlint.replay.repair import Repaired
from voxlint.report.assemble import assemble
from voxlint.report.report import Report
from voxlint.runtime.private_names import gaps_for
from voxlint.training.faults import TITLES, NotFollowed, Part, Split
from voxlint.training.follow import follow_training
from voxlint.training.loading import Loading
from voxlint.training.network import Network
from voxlint.training.parts import Followed, Parts, name_of
from voxlint.training.resizing import with_agreeing_pads
from voxlint.training.shown import shapes_of_case
from voxlint.training.validation import Validation


class CheckedLoader(NamedTuple):
    """A loader's own report, and what it feeds the network."""

    report: Report
    loading: Loading


@dataclass(frozen=True)
class Entries:
    """The names of the network's input and target; ``None`` where they are to be inferred."""

    image: Hashable = None
    label: Hashable = None

    def resolved(self, loading: Loading) -> Entries:
        """The entries as keys of the batch.

        A tuple's entries may have been traced under names, so a position serves for those too.
        """
        known = list(loading.entries)

        def key_of(name: str, key: Hashable) -> Hashable:
            if key is None or not known or key in known:
                return key
            if isinstance(key, int) and 0 <= key < len(known) and not any(isinstance(own, int) for own in known):
                return known[key]
            raise ValueError(f"{name} names {key!r}, which is no tensor of the batch; there are {quoted(known)}")

        return Entries(key_of("image", self.image), key_of("label", self.label))


@dataclass(frozen=True, repr=False, eq=False)
class TrainingReport(Report):
    """The report of ``check_training``. Its cases and steps are those of training, and then those of validation."""

    splits: Mapping[str, Report] = field(default_factory=dict)  # each loader's own report, as by ``check_dataset``
    shown_validation_case: int | None = None  # as an index of ``cases``

    @property
    def shown_cases(self) -> tuple[int, ...]:
        return tuple(case for case in (self.shown_case, self.shown_validation_case) if case is not None)

    def preview(self, case: int | None = None, *, seed: int = 0) -> Preview:
        training, *others = self.splits.values()
        if others and case is not None and case >= len(training.cases):
            return others[0].preview(case - len(training.cases), seed=seed)
        return training.preview(case, seed=seed)

    def confirm(self) -> Confirmation:
        """Run the loaders on the cases that show their errors. The later parts were already run when they raised."""
        outcomes = [outcome for report in self.splits.values() for outcome in report.confirm()]
        own = {outcome.finding.code for outcome in outcomes}
        later = (f for f in self.findings if f.severity == "error" and f.code not in own)
        why = "the check has itself seen this part raise, on made-up tensors"
        return Confirmation((*outcomes, *(Reproduction(finding, "not run", why) for finding in later)))

    def repaired(self) -> Repaired:
        """The training pipeline with the unambiguous fixes; ``splits["validation"].repaired()`` gives the other."""
        return self.splits["training"].repaired()


class Follower:
    """Adds the rows and findings of the parts after a loader to its report. Training, if any, comes first."""

    def __init__(self, entries: Entries, network: Network | None = None) -> None:
        """``network`` is an equal of the one that will be followed, whose passes are known."""
        self._entries, self._network = entries, network
        self._trained: Followed | None = None

    def follow(self, checked: CheckedLoader, split: Split, parts: Parts) -> Report:
        report = checked.report
        if parts.network is None:
            return report
        try:
            network = self._network = self._network or Network(parts.network)
            if (feed := checked.loading.feed(self._entries.image, self._entries.label)) is None:
                return _noting(report, _no_feed(checked))
            spelling = Spelling(keyed=not (checked.loading.takes_arrays or isinstance(feed.image, int)))
            followed = Followed(split, feed, parts, report.cases, len(report.steps), spelling=spelling)
            followed.run = checked.loading.run
            if split == "training":
                follow_training(followed, network)
                self._trained = followed
            else:
                Validation(followed, network, checked.loading, self._trained).follow()
                if self._trained:
                    followed.drop_repeats(self._trained)
            return _with_rows(_extended(report, followed, network), followed, checked.loading)
        except Exception as error:
            failure = internal_error.finding(error, f"the network and what follows it in {split}")
            return replace(report, findings=[*report.findings, failure])


def _no_feed(checked: CheckedLoader) -> str:
    if checked.loading.entries:
        detail = "the batch's image cannot be told (image= names it)"
    else:
        detail = "no batch of tensors is foreseen"
    return Gap("the network on some data", Why.UNSUPPORTED, detail)


def _noting(report: Report, *clauses: str) -> Report:
    return replace(report, unchecked=list(dict.fromkeys((*report.unchecked, *clauses))))


def _extended(report: Report, followed: Followed, network: Network) -> Report:
    unchecked: list[str] = [*gaps_for("training")]
    unchecked += map(_clause_on, followed.of_kind(NotFollowed))
    if network.is_real and ("network", 0) in followed.shapes:
        unknown = "the network's memory and its true input size" if network.was_shrunk else "the network's memory"
        unchecked.append(Unchecked(unknown, Why.UNSUPPORTED, "it had to be run for real"))
    parts, feed = followed.parts, followed.feed
    if feed.label is None and (parts.loss if followed.split == "training" else parts.metric) is not None:
        part = "loss" if followed.split == "training" else "metric"
        why = "is text" if feed.text else "cannot be told (label= names it)"
        unchecked.append(Gap(f"the {part}", Why.UNSUPPORTED, f"the batch's label {why}"))
    elif feed.label is not None and not feed.labels.complete:
        reason = Why.NEEDS_VOXELS if feed.labels.rows and not feed.real_labels else Why.UNSTATED
        unchecked.append(Unchecked("the classes of every label", reason))
    bound = {"training_step" if followed.split == "training" else "validation_case": followed.least_bytes}
    found = find_all(followed)
    before = [each for each in report.findings if not _is_mended_later(each, followed)]
    folded = fold([*with_agreeing_pads(before, followed), *found], AFTER_THE_LOADER)
    if _has_wrong_size(found) and not _has_wrong_size(folded):
        unchecked.append(Gap("whether the network takes the size that the mended pipeline gives"))
    return replace(_noting(report, *unchecked), findings=folded, memory=report.memory._replace(**bound))


def _clause_on(fault: NotFollowed) -> Unchecked:
    part = f"the {TITLES[fault.part]}"
    return {
        "cannot run": Gap(part, Why.OBSTACLE, fault.error),
        "raises": Gap(f"what {part} makes of a right answer", Why.RAISES, "it"),
        "stopped": Gap("what validation makes of a right answer", Why.RAISES, part),
        "output": Gap(part, Why.UNSUPPORTED, "the network returns no tensor"),
        "behaviour": Gap(f"what {part} makes of a right answer", Why.NOT_TOLD),
        "activation": Gap("the network's last activation", Why.NOT_TOLD),
        "input": Gap("what follows the network", Why.UNSUPPORTED, "no input was found that it takes"),
        "real labels": Unchecked(
            "what the post-processing does to real labels", Why.NEEDS_OPTION, "voxels=True tries some"
        ),
        "inversion": Gap("Invertd", Why.STEPS_UNSEEN, "the data set's"),
    }[fault.why]


def _is_mended_later(finding: Finding, followed: Followed) -> bool:
    """Whether the post-processing puts right what was found in the pipeline."""
    if (finding.code, finding.variant) == ("preprocessing-mismatch", "classes"):
        return followed.converts_label and followed.feed.label in finding.keys
    keys = {followed.feed.image, followed.feed.label}
    return followed.meets_label and finding.code == "misaligned" and set(finding.keys) == keys


def _has_wrong_size(findings: Sequence[Finding]) -> bool:
    return any((finding.code, finding.variant) == ("network-raises", "size") for finding in findings)


def _with_rows(report: Report, followed: Followed, loading: Loading) -> Report:
    """The report with a row for each part after the loader.

    One case is shown from its files to the last part, and a part that fails on some has one of those shown.
    """
    at_fault = [f for f in report.findings if f.severity != "note" and not f.of_pipeline and f.cases]
    if loading.run is not None and at_fault and report.shown_case not in at_fault[0].cases:
        other = assemble(loading.run, at_fault)
        steps = [replace(step, location=own.location) for own, step in zip(report.steps, other.steps)]
        report = replace(report, steps=steps, shown_case=other.shown_case)
    rows = _rows(followed, report.shown_case, report.steps[-1] if report.steps else None)
    return replace(report, steps=[*report.steps, *rows])


def _rows(followed: Followed, case: int, last: Step | None) -> Iterator[Step]:
    by_place = shapes_of_case(followed, case)
    feed, shapes = followed.feed, dict(last.shapes if last else {})
    names = {"image": feed.image, "label": feed.label}
    for index, (place, held) in enumerate(followed.places.items(), followed.first_step):
        made = {
            names.get(name, name): None if shape is None else public(shape)
            for name, shape in by_place.get(place, {}).items()
        }
        new = tuple(key for key in made if key not in shapes)
        shapes = {**shapes, **made}
        mode = "evaluation mode" if place[0] == "network" and followed.split == "validation" else ""
        basis = "probe" if place in followed.shapes else "unknown"
        yield Step(index, name_of(held), tuple(made), tuple(made), shapes, basis, new, arguments=mode, part=place[0])  # type: ignore[arg-type]


def left_out(parts: Parts, has_validation: bool) -> list[str]:
    """Clauses for the parts that were not given, or that need one that was not."""
    names: tuple[Part, ...] = ("network", "loss", "inferer", "post_pred", "metric")
    absent = [f"the {TITLES[name]}" for name in names if getattr(parts, name) is None]
    if not has_validation:
        absent.append("the validation data")
    clauses: list[str] = [Unchecked(listed(absent), Why.NOT_GIVEN)] if absent else []
    if parts.network is None:
        if idle := [f"the {TITLES[name]}" for name in names if getattr(parts, name) is not None]:
            clauses.append(Gap(listed(idle), Why.NEEDS_PART, "the network"))
    elif parts.inferer is not None and not has_validation:
        clauses.append(Gap("the inferer", Why.NEEDS_PART, "val_loader"))
    return clauses


def joined(training: Report, validation: Report | None, own: Mapping[str, Report]) -> TrainingReport:
    """One report on both splits. Messages keep the numbers of their own split, and indices run through both."""
    training = TrainingReport(**vars(training), splits=own)
    findings = [replace(finding, split="training") for finding in training.findings]
    if validation is None:
        return replace(training, findings=gravest_first(training.findings))
    shifted = [_shifted(len(training.steps), len(training.cases), finding) for finding in validation.findings]
    steps = [replace(step, split="training") for step in training.steps]
    steps += [replace(step, index=len(training.steps) + step.index, split="validation") for step in validation.steps]
    splits = (("training", training), ("validation", validation))
    return replace(
        training,
        findings=gravest_first(fold([*findings, *shifted], ACROSS_SPLITS)),
        steps=steps,
        cases=[case._replace(split=name) for name, report in splits for case in report.cases],
        shown_validation_case=len(training.cases) + validation.shown_case if validation.cases else None,
        roles={**validation.roles, **training.roles},
        unchecked=list(dict.fromkeys((*training.unchecked, *validation.unchecked))),
        memory=training.memory._replace(validation_case=validation.memory.validation_case),
        ignored=training.ignored + validation.ignored,
        shared_texts={**training.shared_texts, **validation.shared_texts},
    )


def _shifted(steps: int, cases: int, finding: Finding) -> Finding:
    """A finding of validation, with its steps and cases numbered after those of training.

    A finding on both splits comes with its ``split`` set, and names them itself.
    """

    def reworded(wording: Wording) -> Wording:
        reasons = {case + cases: reason for case, reason in wording.reasons.items()}
        message = wording.message if finding.split else f"in validation, {wording.message}"
        return wording._replace(message=message, reasons=reasons)

    return replace(
        finding.reworded(reworded),
        step=None if finding.step is None else finding.step + steps,
        raises_at=finding.raises_at + steps if isinstance(finding.raises_at, int) else finding.raises_at,
        cases=tuple(case + cases for case in finding.cases),
        edits=tuple(edit._replace(step=edit.step + steps) for edit in finding.edits),
        split="validation",
    )
