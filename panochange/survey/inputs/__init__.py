"""Readers of drives: images, position tables and metadata."""
