"""The C of the replacement for libcudart."""
