"""The commands: each parses its options, calls the Python API and prints the result."""
