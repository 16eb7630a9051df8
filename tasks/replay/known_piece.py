"""A second net under the fingerprint: a small piece of the work, whose digest each new worker must reproduce.

It catches what no reading of the code can, such as a file that a host pass opens, or a library that has changed.
"""

import math
import threading
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from ...kernels.errors import ItemError, ResultError
from ...kernels.faults import CodeFault, FaultKind
from ...kernels.introspection.references import attributes_read
from ...storage.commit.base import Slice
from ...storage.schema.entries import KnownPiece
from ...storage.schema.spans import Span
from ..errors import BadInput, Cause, Fault
from ..workers.manager import WorkerManager
from ..workers.messages import Load
from .span import digest_of_work, replay

MOST_ITEMS, MOST_STEPS, MOST_LANES = 256, 16, 32
MOST_BYTES = 2**26  # Of the state and the maps, which must be fetched to be digested.
PIECE_SECONDS, SHORT_SECONDS = 0.02, 0.5
PATIENCE = 5.0  # A step cannot be cut short, so a long one is given up. A host pass may compile first.


class Confirmation(NamedTuple):
    piece: KnownPiece | None  # What the store should hold for this kind of device.
    faults: tuple[CodeFault, ...] = ()


def confirm(workers: WorkerManager, known: KnownPiece | None, kind: str) -> Confirmation:
    """Raises if the worker steadily computes the piece otherwise. Finds a piece if there is none yet."""
    context = workers.context
    may_vary = _may_vary(workers)
    # After a fault, the piece may be what crashed.
    if not (known or may_vary or workers.is_recovering):
        found = _find_piece(workers)
        context.kinds_confirmed.add(kind)
        return found
    if known and known.digest and (digest := _digest_of_piece(workers, known)) != known.digest:
        where = context.plan.describe(range(known.length), "")
        if any(_digest_of_piece(workers, known) != digest for _ in range(2)):
            return Confirmation(known) if may_vary else _varying(workers, known)
        if kind in context.kinds_confirmed:
            raise Fault(Cause.MISMATCH, f"a new worker computes {where} differently than the last did")
        raise BadInput(
            f"{context.plan.store.path} cannot go on: {workers.device.name} now computes {where} differently than it "
            "did. Something that the workload depends on has changed, such as a file or a library, or the device is "
            "faulty. If the finished work is still right, add --accept-code. Otherwise restore that, or name a new "
            "store."
        )
    context.kinds_confirmed.add(kind)
    return Confirmation(known)


def _may_vary(workers: WorkerManager) -> bool:
    """Whether the workload says so, or its CUDA code does."""
    bound, notes = workers.context.plan.bound, workers.ready().ready().notes
    return bound.is_declared_to_vary or any(note.may_vary for note in notes)


def _varying(workers: WorkerManager, piece: KnownPiece) -> Confirmation:
    where = workers.context.plan.describe(range(piece.length), "")
    message = (
        f"Two computations of {where} gave different results, so a resumed campaign would not be the same. Either "
        f"{workers.device.name} is faulty, or the workload is not deterministic, as when it has a race, reads the "
        "clock, or keeps something outside its state."
    )
    workers.close()  # Whatever made the two differ may have left its trace in this process.
    return Confirmation(None, (CodeFault(FaultKind.NOT_DETERMINISTIC, message),))


def _find_piece(workers: WorkerManager) -> Confirmation:
    """The start of the work, if that is short. Otherwise a piece with no digest."""
    plan, worker = workers.context.plan, workers.ready()
    bound, lanes = plan.bound, min(plan.bound.window, MOST_LANES)
    size = (
        lanes * sum(variable.nbytes for variable in bound.state.values())
        + bound.map_offsets()[1]
        - bound.offsets()[1]
    )
    if bound.has_kernels:
        return Confirmation(KnownPiece())
    if size > MOST_BYTES or any("print" in attributes_read(function) for function in bound.functions):
        return Confirmation(KnownPiece())
    most = MOST_ITEMS if plan.manifest.has_independent_items else MOST_STEPS
    piece, began = KnownPiece(min(most, plan.manifest.next_until(0)), lanes), time.monotonic()
    giving_up = threading.Timer(PATIENCE, worker.close)
    giving_up.start()
    try:
        first = next(_computed(workers, piece, PIECE_SECONDS))
        piece, began_again = replace(piece, length=first.span.stop), time.monotonic()
        digest = _digest_of_piece(workers, piece)
        if digest != digest_of_work(plan, [first]):
            return _varying(workers, piece)
        if time.monotonic() - began_again < SHORT_SECONDS:
            return Confirmation(replace(piece, digest=digest))
    except (ItemError, ResultError):
        pass  # The campaign itself will come to that, and say so.
    except Fault:
        if time.monotonic() - began < PATIENCE:
            raise
    finally:
        giving_up.cancel()
        worker.forget_state()
    workers.close()  # A failure may have left its trace in this process.
    return Confirmation(KnownPiece())


def _digest_of_piece(workers: WorkerManager, piece: KnownPiece) -> str:
    try:
        return digest_of_work(workers.context.plan, _computed(workers, piece))
    finally:
        workers.start().forget_state()


def _computed(workers: WorkerManager, piece: KnownPiece, seconds: float = math.inf) -> Iterator[Slice]:
    if workers.context.plan.bound.state:
        workers.ready().load(Load(Span(0, piece.lanes), []))
    return replay(workers, range(piece.length), range(piece.lanes), seconds, digest=True)
