"""The result types of change detection, and their serialization."""
