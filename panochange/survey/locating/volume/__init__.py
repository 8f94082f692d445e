"""Finds changed street furniture in a voxel grid, from the pixels of all nearby frames."""
