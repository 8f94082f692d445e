"""The learned methods `accurate` and `fast`."""
