"""The commands, each beside the function that it calls."""
