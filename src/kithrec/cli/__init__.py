"""The command line: one module per command. Each imports the heavy parts only when it runs."""
