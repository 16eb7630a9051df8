"""What kernels print. Each call of printf is kept as its format and arguments, and is formatted when it is read.

calls.py       calls as arrays
runs.py        the calls of each slice as files, and merging those
formatting.py  a call's arguments as typed columns, and as C would print them
reader.py      `Results.text`
"""
