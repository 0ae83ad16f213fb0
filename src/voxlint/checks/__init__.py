"""One module per finding code. Its docstring is the explanation that users read."""
