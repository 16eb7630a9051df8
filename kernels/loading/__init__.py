"""Finds a workload by its name or file, or carries one that has neither.

finding.py        from a name, a file or an object to the workload
pickling.py       one that no file defines by name
kept.py           a copy of any, which outlasts an edit to its files
import_guards.py  what a file must not do while it is imported. `main_guard.py` reads a script for that
"""
