"""Replaces what the driver and the ABI would keep out of sight with plain code and memory, which a pause can save.

steps.py              the order of the rest, and the room that a kernel is given
function_pointers.py  a number for each function, and a switch for each call through a pointer
heap.py               `malloc` and `free`, from `heap.cu`
grid_sync.py          the word at which the blocks of a grid meet
stack.py              a stack in a local array, and `alloca`
recursion.py          functions that call each other, as one loop with its frames on that stack
call_graph.py         which functions a function may call
call_sequences.py     a call, with the code that passes its arguments
library.py            functions of our own that stand in for the driver's
"""
