"""The commands, each beside its function; keys, the protected files, and folders of photos."""
