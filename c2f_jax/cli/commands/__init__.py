"""One module for each command, with a docstring for its help, `define_flags` and `run`."""
