"""Holds the predictions that a rehearsed program saves against the scans that they came from."""
