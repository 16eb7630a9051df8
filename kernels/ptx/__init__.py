"""A small compiler from PTX to PTX. `rewriter/` makes a kernel stop at a deadline and go on in a later launch."""
