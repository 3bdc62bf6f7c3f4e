"""What the loaders know of x86-64."""
