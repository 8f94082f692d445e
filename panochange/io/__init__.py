"""Atomic writes, and the file formats that several packages share."""
