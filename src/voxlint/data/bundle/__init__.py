"""Checks MONAI bundles: their configs are read, and only their transforms are built."""

from voxlint.data.bundle.check import check_bundle

__all__ = ["check_bundle"]
