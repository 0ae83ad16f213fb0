"""The abstract values. Imports neither MONAI nor torch."""
