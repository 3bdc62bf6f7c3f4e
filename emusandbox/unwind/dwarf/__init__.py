"""DWARF call frame information. pyelftools parses all of it at once, and evaluates none."""
