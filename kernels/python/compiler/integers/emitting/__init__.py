"""Emits LLVM from the typed form of a function and the ranges of its integers."""
