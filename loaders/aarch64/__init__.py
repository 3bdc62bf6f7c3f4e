"""What the loaders know of AArch64."""
