"""Combines the located changes of a photo survey and of a scan survey into one list."""
