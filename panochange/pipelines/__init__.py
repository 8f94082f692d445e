"""Comparisons that combine the image, point and object packages."""
