"""A private disk: a program sees the real files and its own changes, and the changes are thrown away.

The kernel gives one where it can (``overlay``). Elsewhere Python's own calls are diverted (``diversion``). Both keep
the changes in a folder, the upper layer, whose tree mirrors the real one. Nothing here imports torch.
"""
