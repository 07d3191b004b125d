"""The command line: one thin module per command, each importing its workflow only when run."""
