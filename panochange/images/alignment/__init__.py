"""Feature matching and the relative pose of two images."""
