"""The handlers, by family. Importing a module enters its handlers in the table."""
