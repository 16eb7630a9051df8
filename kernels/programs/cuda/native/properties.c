/* A device's properties. Their layout differs between versions of CUDA, and is all for which its headers are needed. */
#include <driver_types.h>
#include <string.h>

#include "forward.h"

enum { MOST_DEVICES = 64, MOST_ATTRIBUTES = 256 };

/* The server gives the same answers for as long as the program lives, so each is asked for once. */
static int attribute(unsigned which, unsigned device, int *found) {
    static struct {
        int value;
        _Atomic int is_known;
    } known[MOST_DEVICES][MOST_ATTRIBUTES];
    if (device >= MOST_DEVICES) return cudaErrorInvalidDevice;
    if (which >= MOST_ATTRIBUTES || !found) return cudaErrorInvalidValue;
    if (!known[device][which].is_known) {
        struct reply reply;
        if (ask("device_attribute", 0, WORDS(which, device), &reply)) return reply.status;
        memcpy(&known[device][which].value, reply.data, sizeof(int));
        known[device][which].is_known = 1;
    }
    *found = known[device][which].value;
    return cudaSuccess;
}

int cudaDeviceGetAttribute(int *found, int which, int device) { return noted(attribute(which, device, found)); }

static int value_or_zero(int which, int device) {
    int found = 0;
    attribute(which, device, &found);
    return found;
}

/* Each fills a field, or an array of two or three, from the attributes whose names are put together so. */
#define FIELD(field, name) found->field = value_or_zero(cudaDevAttr##name, device)
#define FIELD2(field, name, x, y) FIELD(field[0], name##x), FIELD(field[1], name##y)
#define FIELD3(field, name, x, y, z) FIELD2(field, name, x, y), FIELD(field[2], name##z)

/* Those left as zeros tell of what this runtime does not offer. */
int cudaGetDeviceProperties(struct cudaDeviceProp *found, int device) {
    if (!found) return noted(cudaErrorInvalidValue);
    memset(found, 0, sizeof *found);
    struct arguments where =
        WORDS(device, (uint64_t)found->name, (uint64_t)&found->uuid, (uint64_t)&found->totalGlobalMem);
    int status = forward("describe_device", 0, where, 0);
    if (status) return status;
    FIELD(sharedMemPerBlock, MaxSharedMemoryPerBlock);
    FIELD(regsPerBlock, MaxRegistersPerBlock);
    FIELD(warpSize, WarpSize);
    FIELD(memPitch, MaxPitch);
    FIELD(maxThreadsPerBlock, MaxThreadsPerBlock);
    FIELD3(maxThreadsDim, MaxBlockDim, X, Y, Z);
    FIELD3(maxGridSize, MaxGridDim, X, Y, Z);
    FIELD(totalConstMem, TotalConstantMemory);
    FIELD(major, ComputeCapabilityMajor);
    FIELD(minor, ComputeCapabilityMinor);
    FIELD(textureAlignment, TextureAlignment);
    FIELD(texturePitchAlignment, TexturePitchAlignment);
    FIELD(multiProcessorCount, MultiProcessorCount);
    FIELD(integrated, Integrated);
    FIELD(canMapHostMemory, CanMapHostMemory);
    FIELD(maxTexture1D, MaxTexture1DWidth);
    FIELD(maxTexture1DMipmap, MaxTexture1DMipmappedWidth);
    FIELD2(maxTexture2D, MaxTexture2D, Width, Height);
    FIELD2(maxTexture2DMipmap, MaxTexture2DMipmapped, Width, Height);
    FIELD3(maxTexture2DLinear, MaxTexture2DLinear, Width, Height, Pitch);
    FIELD2(maxTexture2DGather, MaxTexture2DGather, Width, Height);
    FIELD3(maxTexture3D, MaxTexture3D, Width, Height, Depth);
    FIELD3(maxTexture3DAlt, MaxTexture3D, WidthAlt, HeightAlt, DepthAlt);
    FIELD(maxTextureCubemap, MaxTextureCubemapWidth);
    FIELD2(maxTexture1DLayered, MaxTexture1DLayered, Width, Layers);
    FIELD3(maxTexture2DLayered, MaxTexture2DLayered, Width, Height, Layers);
    FIELD2(maxTextureCubemapLayered, MaxTextureCubemapLayered, Width, Layers);
    FIELD(maxSurface1D, MaxSurface1DWidth);
    FIELD2(maxSurface2D, MaxSurface2D, Width, Height);
    FIELD3(maxSurface3D, MaxSurface3D, Width, Height, Depth);
    FIELD2(maxSurface1DLayered, MaxSurface1DLayered, Width, Layers);
    FIELD3(maxSurface2DLayered, MaxSurface2DLayered, Width, Height, Layers);
    FIELD(maxSurfaceCubemap, MaxSurfaceCubemapWidth);
    FIELD2(maxSurfaceCubemapLayered, MaxSurfaceCubemapLayered, Width, Layers);
    FIELD(surfaceAlignment, SurfaceAlignment);
    FIELD(concurrentKernels, ConcurrentKernels);
    FIELD(ECCEnabled, EccEnabled);
    FIELD(pciBusID, PciBusId);
    FIELD(pciDeviceID, PciDeviceId);
    FIELD(pciDomainID, PciDomainId);
    FIELD(tccDriver, TccDriver);
    FIELD(asyncEngineCount, AsyncEngineCount);
    FIELD(unifiedAddressing, UnifiedAddressing);
    FIELD(memoryBusWidth, GlobalMemoryBusWidth);
    FIELD(l2CacheSize, L2CacheSize);
    FIELD(persistingL2CacheMaxSize, MaxPersistingL2CacheSize);
    FIELD(maxThreadsPerMultiProcessor, MaxThreadsPerMultiProcessor);
    FIELD(streamPrioritiesSupported, StreamPrioritiesSupported);
    FIELD(globalL1CacheSupported, GlobalL1CacheSupported);
    FIELD(localL1CacheSupported, LocalL1CacheSupported);
    FIELD(sharedMemPerMultiprocessor, MaxSharedMemoryPerMultiprocessor);
    FIELD(regsPerMultiprocessor, MaxRegistersPerMultiprocessor);
    FIELD(managedMemory, ManagedMemory);
    FIELD(isMultiGpuBoard, IsMultiGpuBoard);
    FIELD(multiGpuBoardGroupID, MultiGpuBoardGroupID);
    FIELD(hostNativeAtomicSupported, HostNativeAtomicSupported);
    FIELD(concurrentManagedAccess, ConcurrentManagedAccess);
    FIELD(computePreemptionSupported, ComputePreemptionSupported);
    FIELD(cooperativeLaunch, CooperativeLaunch);
    FIELD(sharedMemPerBlockOptin, MaxSharedMemoryPerBlockOptin);
    FIELD(directManagedMemAccessFromHost, DirectManagedMemAccessFromHost);
    FIELD(maxBlocksPerMultiProcessor, MaxBlocksPerMultiprocessor);
    FIELD(accessPolicyMaxWindowSize, MaxAccessPolicyWindowSize);
    FIELD(reservedSharedMemPerBlock, ReservedSharedMemoryPerBlock);
    FIELD(hostRegisterSupported, HostRegisterSupported);
    FIELD(memoryPoolsSupported, MemoryPoolsSupported);
#if RUNTIME_VERSION < 13000
    FIELD(clockRate, ClockRate);
    FIELD(deviceOverlap, GpuOverlap);
    FIELD(kernelExecTimeoutEnabled, KernelExecTimeout);
    FIELD(computeMode, ComputeMode);
    FIELD(maxTexture1DLinear, MaxTexture1DLinearWidth);
    FIELD(memoryClockRate, MemoryClockRate);
    FIELD(singleToDoublePrecisionPerfRatio, SingleToDoublePrecisionPerfRatio);
    FIELD(cooperativeMultiDeviceLaunch, CooperativeMultiDeviceLaunch);
#endif
    return cudaSuccess;
}

int cudaGetDeviceProperties_v2(struct cudaDeviceProp *found, int device) {
    return cudaGetDeviceProperties(found, device);
}
