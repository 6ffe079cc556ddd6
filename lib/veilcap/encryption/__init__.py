"""DRPE, AES, and the ciphers that the studies compare."""
