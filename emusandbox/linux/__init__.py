"""A Linux kernel for the guest: contained, and the same on every run."""
