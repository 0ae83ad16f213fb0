"""What is known of a file: its header, and the summary of its voxels where they were read."""

from __future__ import annotations

from typing import Literal, NamedTuple

from voxlint.model.affine import Affine
from voxlint.model.size import Shape

MAX_CLASSES = 256


class Flaw(NamedTuple):
    """What a reader gets wrong in a DICOM file or series without raising."""

    kind: Literal[
        "gaps", "repeats", "order", "merged", "chosen", "largest", "inverted", "unplaced", "frames", "tilt", "unscaled"
    ]
    evidence: str  # a clause of counts and lengths


class Header(NamedTuple):
    """The array that a MONAI reader would return, before ``LoadImage`` casts it or moves its channel axis."""

    shape: Shape
    dtype: str  # NumPy's name
    affine: Affine  # as MONAI would hold it; IDENTITY where the reader gives none
    channel_dim: int | None  # MONAI's ``original_channel_dim``; None is "no_channel"
    format: str  # "nifti", "dicom", "png", "npy" ...
    located: bool = True  # the file says where it lies in the patient, which pictures and arrays do not
    transposed: bool = False  # a picture whose first two axes are (column, row)
    space: str = "RAS"  # MONAI's ``meta["space"]``
    flaws: tuple[Flaw, ...] = ()
    patient: str = ""  # a digest of DICOM's PatientID
    stand_by: str = ""  # the reader that MONAI fell back on, where the one asked for refused the file
    unused_form: tuple[str, Affine] | None = None  # NIfTI's "qform" or "sform", where it disagrees with ``affine``


class Unreadable(Exception):
    """``LoadImage`` would raise on this file."""

    def __init__(self, path: str, cause: str, package: str | None = None, fix: str = "") -> None:
        super().__init__(path, cause, package)
        self.fix = fix  # where the fault lies neither in the path nor in the file
        self.path = path
        self.cause = cause  # follows the file's name in a sentence: "does not exist"
        self.package = package  # the package to install, where that is all that is wrong


class VoxelSummary(NamedTuple):
    """Figures on the voxels of one file."""

    low: float  # of the finite values
    high: float
    counts: dict[float, int] | None  # voxels of each value; None above MAX_CLASSES values, or for a large noisy image
    non_finite: int = 0
    fingerprint: bytes = b""  # of an image, by which it is known again; none for a label
    has_infinity: bool = False
