"""`slicewise check`, and the short form of it that each new campaign runs."""
