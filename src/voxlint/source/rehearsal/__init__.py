"""Runs a program to its end on a few cases, with a known answer in the place of its network's output."""
