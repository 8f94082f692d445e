"""Procedural meshes and textures."""
