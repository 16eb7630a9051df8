"""Estimates how far a paused thread has come, from the counters and bounds of its loops. The kernel pays nothing.

counters.py  finds, while a kernel is rewritten, the code that steers each loop, and where a pause saves it
values.py    computes that code again on the host
position.py  from those, the turns that each loop has had and will have, and so the share done
"""
