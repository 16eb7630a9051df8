"""Runs, saves and restores a user's own x86-64 Linux process, with its threads, clocks, files and output.

    process = Process.start(command, build_runtime(), Supervision(journal_folder))
    while not process.ending:
        for request in process.requests(timeout): ...    # Also serves the program's file calls, so call it often.
        if it is time:
            image, text = process.save(shared_in_use), process.output()    # No image if it has just ended.
            image.make_durable()                         # This and `pieces` may run in another thread.
            commit(image.about, image.pieces, text)
            process.forget_before(about of the oldest image that is kept)
    process.make_durable()
    process.close()

    process = Process.restore(Image(about, pieces), Supervision(journal_folder))

What only the user can mend is a `WorkloadError`. docs/internals/programs.md says how it works.
"""

from .building import Runtime, build_runtime
from .channel import Request
from .command import Command, harmless_environment
from .inputs import ProgramInputs
from .process import Ending, Process, Supervision
from .saving.image import Image, PieceReader
from .system_calls import refused_symbols

__all__ = [
    "Command",
    "Ending",
    "Image",
    "PieceReader",
    "Process",
    "ProgramInputs",
    "Request",
    "Runtime",
    "Supervision",
    "build_runtime",
    "harmless_environment",
    "refused_symbols",
]
