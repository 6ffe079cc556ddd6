"""What `protect` stores: keys and protected files."""
