"""Estimates how far a paused thread has come, from the counters and bounds of its loops. The kernel pays nothing.

counters.py  finds, while a kernel is rewritten, the code that steers each loop, and where a pause saves it
values.py    computes that code again on the host
turns.py     from those, how many turns each loop takes, and what it costs
position.py  the turns that a paused thread has had, and so its share done
"""
