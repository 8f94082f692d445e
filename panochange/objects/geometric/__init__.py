"""The object method `geometric`."""
