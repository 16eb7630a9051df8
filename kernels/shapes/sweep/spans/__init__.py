"""A sweep whose work is a CUDA kernel of the user's, launched once for each span of items.

bound.py     its declaration, checked
buffers.py   its arrays on the device, and the totals and records in them
outcomes.py  what a span gives
work.py      the launches that one span takes
launcher.py  the launch loop
"""
