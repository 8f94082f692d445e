"""Locates changes in photo surveys: pose refinement, association across frames, and crops."""
