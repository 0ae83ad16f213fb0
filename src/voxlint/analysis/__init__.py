"""What checks need to know of a trace: roles, alignment and the fate of voxel values."""
