"""Reads data lists and bundles, and builds the steps that a config or a source file describes."""
