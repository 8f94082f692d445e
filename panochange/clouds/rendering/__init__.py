"""Rendering of point clouds as panoramas."""
