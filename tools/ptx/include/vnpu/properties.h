/* SPDX-License-Identifier: MIT */
/*
 * A device's properties. The struct is filled here, from the device's attributes, so its layout is
 * no part of the library's interface and can grow.
 */
#pragma once

/* The type and the name of each field that is one attribute, and that attribute. */
#define __VNPU_PROPERTIES(X) \
	X(size_t, sharedMemPerBlock, MaxSharedMemoryPerBlock) \
	X(int, regsPerBlock, MaxRegistersPerBlock) \
	X(int, warpSize, WarpSize) \
	X(size_t, memPitch, MaxPitch) \
	X(int, maxThreadsPerBlock, MaxThreadsPerBlock) \
	X(int, clockRate, ClockRate) \
	X(size_t, totalConstMem, TotalConstantMemory) \
	X(int, major, ComputeCapabilityMajor) \
	X(int, minor, ComputeCapabilityMinor) \
	X(size_t, textureAlignment, TextureAlignment) \
	X(size_t, texturePitchAlignment, TexturePitchAlignment) \
	X(int, deviceOverlap, GpuOverlap) \
	X(int, multiProcessorCount, MultiProcessorCount) \
	X(int, kernelExecTimeoutEnabled, KernelExecTimeout) \
	X(int, integrated, Integrated) \
	X(int, canMapHostMemory, CanMapHostMemory) \
	X(int, computeMode, ComputeMode) \
	X(int, concurrentKernels, ConcurrentKernels) \
	X(int, ECCEnabled, EccEnabled) \
	X(int, pciBusID, PciBusId) \
	X(int, pciDeviceID, PciDeviceId) \
	X(int, pciDomainID, PciDomainId) \
	X(int, tccDriver, TccDriver) \
	X(int, asyncEngineCount, AsyncEngineCount) \
	X(int, unifiedAddressing, UnifiedAddressing) \
	X(int, memoryClockRate, MemoryClockRate) \
	X(int, memoryBusWidth, GlobalMemoryBusWidth) \
	X(int, l2CacheSize, L2CacheSize) \
	X(int, persistingL2CacheMaxSize, MaxPersistingL2CacheSize) \
	X(int, maxThreadsPerMultiProcessor, MaxThreadsPerMultiProcessor) \
	X(int, streamPrioritiesSupported, StreamPrioritiesSupported) \
	X(int, globalL1CacheSupported, GlobalL1CacheSupported) \
	X(int, localL1CacheSupported, LocalL1CacheSupported) \
	X(size_t, sharedMemPerMultiprocessor, MaxSharedMemoryPerMultiprocessor) \
	X(int, regsPerMultiprocessor, MaxRegistersPerMultiprocessor) \
	X(int, managedMemory, ManagedMemory) \
	X(int, isMultiGpuBoard, IsMultiGpuBoard) \
	X(int, multiGpuBoardGroupID, MultiGpuBoardGroupID) \
	X(int, hostNativeAtomicSupported, HostNativeAtomicSupported) \
	X(int, singleToDoublePrecisionPerfRatio, SingleToDoublePrecisionPerfRatio) \
	X(int, pageableMemoryAccess, PageableMemoryAccess) \
	X(int, concurrentManagedAccess, ConcurrentManagedAccess) \
	X(int, computePreemptionSupported, ComputePreemptionSupported) \
	X(int, canUseHostPointerForRegisteredMem, CanUseHostPointerForRegisteredMem) \
	X(int, cooperativeLaunch, CooperativeLaunch) \
	X(int, cooperativeMultiDeviceLaunch, CooperativeMultiDeviceLaunch) \
	X(size_t, sharedMemPerBlockOptin, MaxSharedMemoryPerBlockOptin) \
	X(int, pageableMemoryAccessUsesHostPageTables, PageableMemoryAccessUsesHostPageTables) \
	X(int, directManagedMemAccessFromHost, DirectManagedMemAccessFromHost) \
	X(int, maxBlocksPerMultiProcessor, MaxBlocksPerMultiprocessor) \
	X(size_t, reservedSharedMemPerBlock, ReservedSharedMemoryPerBlock) \
	X(int, hostRegisterSupported, HostRegisterSupported) \
	X(int, memoryPoolsSupported, MemoryPoolsSupported) \
	X(int, clusterLaunch, ClusterLaunch)

struct cudaDeviceProp {
	char name[256];
	cudaUUID_t uuid;
	size_t totalGlobalMem;
	int maxThreadsDim[3], maxGridSize[3];
#define __VNPU_FIELD(type, field, attribute) type field;
	__VNPU_PROPERTIES(__VNPU_FIELD)
#undef __VNPU_FIELD
};

static __inline__ int __vnpu_attribute(int attribute, int device)
{
	int value = 0;

	cudaDeviceGetAttribute(&value, (enum cudaDeviceAttr)attribute, device);
	return value;
}

static __inline__ cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *to, int device)
{
	cudaError_t status;
	int axis;

	if (!to)
		return cudaErrorInvalidValue;
	status = __vnpuDescribeDevice(to->name, sizeof(to->name), &to->uuid, &to->totalGlobalMem,
				      device);
	if (status != cudaSuccess)
		return status;
	for (axis = 0; axis < 3; axis++) {
		to->maxThreadsDim[axis] = __vnpu_attribute(cudaDevAttrMaxBlockDimX + axis, device);
		to->maxGridSize[axis] = __vnpu_attribute(cudaDevAttrMaxGridDimX + axis, device);
	}
#define __VNPU_FIELD(type, field, attribute) \
	to->field = (type)__vnpu_attribute(cudaDevAttr##attribute, device);
	__VNPU_PROPERTIES(__VNPU_FIELD)
#undef __VNPU_FIELD
	return cudaSuccess;
}

/* All the devices are alike. */
static __inline__ cudaError_t cudaChooseDevice(int *device, const struct cudaDeviceProp *wanted)
{
	return wanted ? cudaGetDevice(device) : cudaErrorInvalidValue;
}
