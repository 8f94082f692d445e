"""Readers of labeled datasets."""
