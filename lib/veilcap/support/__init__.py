"""What every part stands on: errors, files, text, progress, devices and the hub."""
