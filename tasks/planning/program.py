"""A whole program finds its own input files, so its manifest cannot tell whether they have changed."""

from ...storage import images
from ...storage.schema.head import Head
from ...storage.store import Store


def refuse_changed_inputs(store: Store, head: Head) -> None:
    """Old results must not pass for those of new files. Until the program has ended, each resume checks that."""
    if head.manifest.has_main and head.finished:
        from ...kernels.programs.process import ReadFiles

        ReadFiles(images.read_inputs(store.files)).check()
