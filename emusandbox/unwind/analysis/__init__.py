"""Rules read from the instructions themselves, for code that has no tables or whose tables are wrong."""
