"""Streams that keep to some of a GPU's multiprocessors, by CUDA's green contexts."""

from typing import Any, NamedTuple

from ....errors import DeviceError

# Without this flag, grants come in eights on Hopper. Its name differs between versions of cuda.bindings.
IGNORE_COSCHEDULING = 1


class Partition(NamedTuple):
    stream: Any
    multiprocessors: int


def split_device(multiprocessors: int) -> tuple[Partition, Partition]:
    """Two Numba streams on disjoint parts of the current GPU: one of about this size, and the rest.

    Their kernels run side by side. That holds within this process only, since processes take turns on a GPU.
    It needs a driver for CUDA 12.5 or later, and raises `ValueError` where the GPU cannot be split so.
    """
    from numba import cuda

    from .driver import api, attribute, call

    numba_cuda: Any = cuda
    numba_cuda.current_context()
    device = call(api.cuCtxGetDevice)
    if not 1 <= multiprocessors < (total := attribute(device, "MULTIPROCESSOR_COUNT")):
        raise ValueError(
            f"This GPU has {total} multiprocessors, so ask for 1 to {total - 1}, not {multiprocessors}."
        )
    try:
        small, rest = (green_partition(device, share) for share in green_split(device, multiprocessors))
    except DeviceError as error:
        raise ValueError(f"This GPU cannot be split at {multiprocessors} multiprocessors: {error}.") from None
    return tuple(
        Partition(numba_cuda.external_stream(int(part.stream)), part.multiprocessors)
        for part in (small, rest)
    )  # pyright: ignore


def green_split(device: Any, wanted: int) -> tuple[Any, Any]:
    """The largest grant that is no more than `wanted`, or else the smallest there is, and the rest."""
    from .driver import api, call

    if call(api.cuDriverGetVersion) < 12_050:
        raise DeviceError("its driver is older than CUDA 12.5")
    whole = call(api.cuDeviceGetDevResource, device, api.CUdevResourceType.CU_DEV_RESOURCE_TYPE_SM)
    for count in range(wanted, 0, -1):
        grants, made, rest = call(api.cuDevSmResourceSplitByCount, 1, whole, IGNORE_COSCHEDULING, count)
        if made and (grants[0].sm.smCount <= wanted or count == 1):
            return grants[0], rest
    raise DeviceError("its driver grants no part of it")


def green_partition(device: Any, grant: Any) -> Partition:
    from .driver import api, call

    description = call(api.cuDevResourceGenerateDesc, [grant], 1)
    context = call(
        api.cuGreenCtxCreate, description, device, api.CUgreenCtxCreate_flags.CU_GREEN_CTX_DEFAULT_STREAM
    )
    lowest, _ = call(api.cuCtxGetStreamPriorityRange)
    stream = call(api.cuGreenCtxStreamCreate, context, api.CUstream_flags.CU_STREAM_NON_BLOCKING, lowest)
    return Partition(stream, grant.sm.smCount)
