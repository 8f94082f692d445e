"""Surveys of point clouds, compared in overlapping tiles."""
