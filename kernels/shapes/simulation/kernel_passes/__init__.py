"""Passes that launch a CUDA kernel of the user's, which is rewritten so that it can pause."""
