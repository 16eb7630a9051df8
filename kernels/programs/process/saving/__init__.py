"""The image, and each part of a process that goes into it."""
