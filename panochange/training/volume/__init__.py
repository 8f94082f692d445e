"""Training of the network that finds changes in the frames of two drives."""
