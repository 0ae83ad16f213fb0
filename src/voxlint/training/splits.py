"""What a check on the pair of loaders is given."""

from __future__ import annotations

from dataclasses import dataclass

from voxlint.analysis.overlap import Cohort, Cohorts
from voxlint.training.loading import Loading


@dataclass(frozen=True)
class Splits:
    """The loaders of training and of validation. A finding on it counts its cases and steps in ``validation``."""

    training: Loading
    validation: Loading

    @property
    def cohorts(self) -> Cohorts:
        return Cohorts(_cohort("training", self.training), _cohort("validation", self.validation))


def _cohort(name: str, loading: Loading) -> Cohort:
    if loading.run is not None:
        return Cohort.of(name, loading.run)
    # Of a data set that was read, only the files that it handed to its steps are known.
    keys = dict.fromkeys(key for case in loading.cases for key, given in case.inputs.items() if given.files)
    images = [key for key in keys if loading.roles.stated(key) not in ("label", "weight")]
    return Cohort(name, loading.cases, [{}] * len(loading.cases), images, (), loading.roles)
