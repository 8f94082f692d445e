"""Pretrained backbones and the per-cell features that they produce."""
