"""Run a program or snippet on a faithful model of a CPU core, and learn which instruction faulted and why."""
