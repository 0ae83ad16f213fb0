"""What each transform does to a dictionary of abstract values, one module per family."""
