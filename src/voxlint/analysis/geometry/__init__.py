"""Where the keys of a case lie: their alignment, their axes and their sizes."""
