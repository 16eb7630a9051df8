"""A whole program finds its own files and variables, so its manifest cannot tell whether they have changed."""

import os

from ...storage import images
from ...storage.schema.head import Head
from ...storage.store import Store


def refuse_changed_inputs(store: Store, head: Head) -> None:
    """Old results must not pass for those of new inputs. Until the program has ended, each resume checks that."""
    if head.manifest.has_main and head.finished:
        from ...kernels.programs.process import ProgramInputs

        inputs = ProgramInputs(images.read_inputs(store.files))
        inputs.check_variables(os.environ)
        inputs.check_files()
