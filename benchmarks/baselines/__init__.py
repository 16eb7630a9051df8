"""Hand-written code that computes what a campaign does, to be timed against it."""
