"""Proves how long a kernel's loops can run, given what is known of a launch. What it cannot prove is infinite.

outline.py     the loops, and the integer code that steers them, with one definition for each value
linear.py      sums of unknowns, and their bounds under a set of inequalities
arithmetic.py  what each instruction does to such sums
turns.py       the most turns of each loop
cost.py        what instructions cost, and so a thread of a launch
"""
