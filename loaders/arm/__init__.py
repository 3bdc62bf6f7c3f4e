"""What the loaders know of 32-bit ARM."""
