"""Runs a program, or loads named objects, in a process of its own and on a private disk."""
