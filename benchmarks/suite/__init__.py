"""Each benchmark yields rows: the work, and what was measured."""
