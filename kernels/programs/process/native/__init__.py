"""The C that runs within the program, and its layout in Python."""
