"""Which cards take a workload's CUDA kernels. NVIDIA's headers choose other instructions for each."""

from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor

from ...kernels.declaration.workload import Bound
from ...kernels.errors import WorkloadError
from ..devices.discovery import cpu
from .messages import Capability, Remark

ANY_CARD = (7, 5)  # The libraries of CUDA 12 and of CUDA 13 both compile for it.
CARDS = ((6, 1), ANY_CARD, (8, 6), (9, 0), (12, 0))


def try_cards(bound: Bound) -> Generator[Remark, None, Capability]:
    """Returns the one to go on with. If every card refuses, going on tells why."""
    from ...kernels.python.compiler.cuda import libraries

    libraries.prefer(CARDS[0])  # A process has one CUDA, and only 12 knows them all.

    def refusal(card: Capability) -> str:
        try:
            bound.shape.compile_kernels(card, bound)
        except WorkloadError as error:
            return str(error)
        return ""

    accepting, refusing = list[Capability](), dict[str, list[str]]()
    with ThreadPoolExecutor(cpu().processors) as pool:  # Most of the time goes to NVIDIA's compilers.
        for card, cause in zip(CARDS, pool.map(refusal, CARDS), strict=True):
            name = "{}.{}".format(*card)
            if cause:
                refusing.setdefault(cause, []).append(name)
            else:
                accepting.append(card)
                yield Remark(f"Its kernels can run on compute capability {name}.")
    for cause, names in refusing.items() if accepting else ():
        yield Remark(f"It would be refused on compute capability {', '.join(names)}: {cause}")
    return accepting[0] if accepting and ANY_CARD not in accepting else ANY_CARD
