"""The files that the program changes."""
