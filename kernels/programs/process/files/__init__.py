"""The files that the program reads and changes."""
