"""Data lists, bundles, data sets and the voxel scan."""
