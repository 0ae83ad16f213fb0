"""Makes the fixes of findings in the user's files, and finds the source that a finding points to."""
