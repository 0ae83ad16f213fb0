"""Walks a pipeline over one case: containers, branches, lazy steps and user code."""
