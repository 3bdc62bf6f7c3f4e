"""The calls on descriptors, paths and sockets."""
