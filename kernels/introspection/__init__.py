"""Reads the user's code without running it: what it refers to, and its fingerprint."""
