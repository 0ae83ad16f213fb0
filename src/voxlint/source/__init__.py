"""Checks code as it is written: files that are only read, and programs that are run to their end."""
