"""A small compiler from PTX to PTX. `pausing/` makes a kernel stop at a deadline and go on in a later launch."""
