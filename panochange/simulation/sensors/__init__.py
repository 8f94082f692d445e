"""Simulated cameras and laser scanners."""
