"""Readers and writers of point cloud formats."""
