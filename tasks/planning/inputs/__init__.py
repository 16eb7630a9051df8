"""Inputs and parameters, from the files in which people have them."""

from .reading import read_input as read_input
