"""What is left of a generator's body after a yield.

To resume inside a loop is to run the rest of its turn, then the loop again, then what follows it. No flag steers
this. A flag would join paths that are apart in the original, and Numba would unify their variables' types.
"""

import ast
from collections.abc import Iterator
from typing import Any

from ....python.transforms.syntax import Block, copied
from .lowered import Compound, Counted, Pause, once, pauses


def resumed(block: Block, number: int, beyond: Block) -> Block:
    """`block` after the yield `number`, and then `beyond`, which goes on to the end of the turn or function."""
    index = next(i for i, statement in enumerate(block) if _holds([statement], number))
    statement: Any = block[index]
    after = [*block[index + 1 :], *beyond]
    if isinstance(statement, Pause):
        return after
    is_in_body = _holds(statement.body, number)
    if not (is_in_body and isinstance(statement, ast.While)):
        return resumed(statement.body if is_in_body else statement.orelse, number, after)
    rest = resumed(statement.body, number, [])
    if isinstance(statement, Counted) and not rest:
        return [_staying(statement, number), *after]
    return [*_then_again(copied(rest), statement, after), *after]


def _then_again(rest: Block, loop: ast.While, after: Block) -> Block:
    """The rest of one turn of a loop, and then the loop, unless that turn breaks."""
    jumps = [type(block[index]) for block, index in _jumps(rest)]
    if not jumps:
        return [*rest, loop]
    if ast.Break not in jumps:
        return [once(_redirected(rest, on_continue=[ast.Break()], on_break=[])), loop]
    if not any(_jumps(loop.orelse)):
        return [once([*_redirected(rest, on_continue=[loop, ast.Break()], on_break=[ast.Break()]), loop])]
    # The loop's `else` breaks or continues an outer loop, and a block around it would catch that.
    leave = [*after, ast.Continue()]
    return [*_redirected(rest, on_continue=[loop, *leave], on_break=leave), loop]


def _redirected(rest: Block, on_continue: Block, on_break: Block) -> Block:
    for block, index in reversed(list(_jumps(rest))):
        block[index : index + 1] = copied(on_break if isinstance(block[index], ast.Break) else on_continue)
    return rest


def _staying(loop: Counted, number: int) -> Counted:
    """A loop whose turn ends with this yield, and which goes straight on to the next step if it may.

    Not a `while`: the optimiser may copy its test to the foot of the loop, where floats could round differently.
    """
    loop = copied(loop)
    pause = next(pause for pause in pauses(loop.body) if pause.number == number)
    pause.stays = True
    # The steps' counter can end the loop too if the only way out of a turn is that yield.
    exits = [one for one in ast.walk(ast.Module(loop.body, [])) if isinstance(one, Pause | ast.Return)]
    is_straight = exits == [pause] and loop.body[-1] is pause and not any(_jumps(loop.body))
    pause.turns = loop.left if is_straight else ""
    return loop


def _holds(block: Block, number: int) -> bool:
    return any(pause.number == number for pause in pauses(block))


def _jumps(block: Block) -> Iterator[tuple[Block, int]]:
    """Where `block` breaks or continues the loop around it."""
    for index, statement in enumerate(block):
        if isinstance(statement, ast.Break | ast.Continue):
            yield block, index
        if isinstance(statement, ast.If):
            yield from _jumps(statement.body)
        if isinstance(statement, Compound):
            yield from _jumps(statement.orelse)
