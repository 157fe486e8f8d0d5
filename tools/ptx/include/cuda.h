/* SPDX-License-Identifier: MIT */
/* CUDA's driver API, for C and C++. The manual says where vnpu differs from a GPU. */
#pragma once

#include <vnpu/driver_api_types.h>

#define CUDA_VERSION 12040

/* Declares a function whose symbol has a version, or depends on the file's default stream. */
#define __VNPU_DRIVER(name, suffix, ...) CUresult name(__VA_ARGS__) __asm__(#name suffix)

__VNPU_BEGIN_C

/* The library. */
CUresult cuInit(unsigned flags);
CUresult cuDriverGetVersion(int *version);
CUresult cuGetErrorName(CUresult error, const char **name);
CUresult cuGetErrorString(CUresult error, const char **text);
__VNPU_DRIVER(cuGetProcAddress, "_v2", const char *name, void **function, int version,
	      cuuint64_t flags, CUdriverProcAddressQueryResult *status);

/* Devices. */
CUresult cuDeviceGetCount(int *count);
CUresult cuDeviceGet(CUdevice *device, int ordinal);
CUresult cuDeviceGetName(char *name, int room, CUdevice device);
CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device);
CUresult cuDeviceGetPCIBusId(char *text, int room, CUdevice device);
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device);
CUresult cuDeviceComputeCapability(int *major, int *minor, CUdevice device);
__VNPU_DRIVER(cuDeviceTotalMem, "_v2", size_t *size, CUdevice device);
CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer);

/* Contexts. */
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device);
__VNPU_DRIVER(cuDevicePrimaryCtxRelease, "_v2", CUdevice device);
__VNPU_DRIVER(cuDevicePrimaryCtxReset, "_v2", CUdevice device);
CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active);
__VNPU_DRIVER(cuDevicePrimaryCtxSetFlags, "_v2", CUdevice device, unsigned flags);
__VNPU_DRIVER(cuCtxCreate, "_v2", CUcontext *context, unsigned flags, CUdevice device);
__VNPU_DRIVER(cuCtxDestroy, "_v2", CUcontext context);
__VNPU_DRIVER(cuCtxPushCurrent, "_v2", CUcontext context);
__VNPU_DRIVER(cuCtxPopCurrent, "_v2", CUcontext *context);
CUresult cuCtxGetCurrent(CUcontext *context);
CUresult cuCtxSetCurrent(CUcontext context);
CUresult cuCtxGetDevice(CUdevice *device);
CUresult cuCtxGetApiVersion(CUcontext context, unsigned *version);
CUresult cuCtxGetFlags(unsigned *flags);
CUresult cuCtxSetFlags(unsigned flags);
CUresult cuCtxGetLimit(size_t *value, CUlimit limit);
CUresult cuCtxSetLimit(CUlimit limit, size_t value);
CUresult cuCtxGetCacheConfig(CUfunc_cache *preference);
CUresult cuCtxSetCacheConfig(CUfunc_cache preference);
CUresult cuCtxGetStreamPriorityRange(int *least, int *greatest);
CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags);
CUresult cuCtxDisablePeerAccess(CUcontext peer);
CUresult cuCtxSynchronize(void);

/* Modules and kernels. */
CUresult cuModuleLoad(CUmodule *module, const char *path);
CUresult cuModuleLoadData(CUmodule *module, const void *image);
CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned count,
			    CUjit_option *options, void **values);
CUresult cuModuleLoadFatBinary(CUmodule *module, const void *image);
CUresult cuModuleUnload(CUmodule module);
CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name);
__VNPU_DRIVER(cuModuleGetGlobal, "_v2", CUdeviceptr *address, size_t *size, CUmodule module,
	      const char *name);
CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function);
CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value);
CUresult cuFuncSetCacheConfig(CUfunction function, CUfunc_cache preference);
CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t *offset, size_t *size);
__VNPU_DRIVER(cuLaunchKernel, __VNPU_PTSZ, CUfunction function, unsigned gx, unsigned gy,
	      unsigned gz, unsigned bx, unsigned by, unsigned bz, unsigned shared, CUstream stream,
	      void **arguments, void **extra);
__VNPU_DRIVER(cuLaunchCooperativeKernel, __VNPU_PTSZ, CUfunction function, unsigned gx,
	      unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz, unsigned shared,
	      CUstream stream, void **arguments);
__VNPU_DRIVER(cuLaunchKernelEx, __VNPU_PTSZ, const CUlaunchConfig *how, CUfunction function,
	      void **arguments, void **extra);
CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CUfunction function, int threads,
	size_t shared);
CUresult cuOccupancyMaxPotentialBlockSize(int *blocks, int *threads, CUfunction function,
					  CUoccupancyB2DSize shared_for, size_t shared, int limit);

/* Memory. */
__VNPU_DRIVER(cuMemAlloc, "_v2", CUdeviceptr *memory, size_t size);
__VNPU_DRIVER(cuMemAllocPitch, "_v2", CUdeviceptr *memory, size_t *pitch, size_t width,
	      size_t height, unsigned element);
CUresult cuMemAllocManaged(CUdeviceptr *memory, size_t size, unsigned flags);
__VNPU_DRIVER(cuMemAllocHost, "_v2", void **memory, size_t size);
CUresult cuMemHostAlloc(void **memory, size_t size, unsigned flags);
__VNPU_DRIVER(cuMemAllocAsync, __VNPU_PTSZ, CUdeviceptr *memory, size_t size, CUstream stream);
__VNPU_DRIVER(cuMemFree, "_v2", CUdeviceptr memory);
CUresult cuMemFreeHost(void *memory);
__VNPU_DRIVER(cuMemFreeAsync, __VNPU_PTSZ, CUdeviceptr memory, CUstream stream);
__VNPU_DRIVER(cuMemHostRegister, "_v2", void *memory, size_t size, unsigned flags);
CUresult cuMemHostUnregister(void *memory);
__VNPU_DRIVER(cuMemHostGetDevicePointer, "_v2", CUdeviceptr *on_device, void *on_host,
	      unsigned flags);
__VNPU_DRIVER(cuMemGetInfo, "_v2", size_t *available, size_t *total);
__VNPU_DRIVER(cuMemGetAddressRange, "_v2", CUdeviceptr *start, size_t *size, CUdeviceptr pointer);
__VNPU_DRIVER(cuMemPrefetchAsync, __VNPU_PTSZ, CUdeviceptr memory, size_t size, CUdevice device,
	      CUstream stream);
CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr pointer);

/* Copies and fills. */
__VNPU_DRIVER(cuMemcpy, __VNPU_PTDS, CUdeviceptr to, CUdeviceptr from, size_t size);
__VNPU_DRIVER(cuMemcpyAsync, __VNPU_PTSZ, CUdeviceptr to, CUdeviceptr from, size_t size,
	      CUstream stream);
__VNPU_DRIVER(cuMemcpyPeer, __VNPU_PTDS, CUdeviceptr to, CUcontext to_context, CUdeviceptr from,
	      CUcontext from_context, size_t size);
__VNPU_DRIVER(cuMemcpyPeerAsync, __VNPU_PTSZ, CUdeviceptr to, CUcontext to_context,
	      CUdeviceptr from, CUcontext from_context, size_t size, CUstream stream);
__VNPU_DRIVER(cuMemcpyHtoD, "_v2" __VNPU_PTDS, CUdeviceptr to, const void *from, size_t size);
__VNPU_DRIVER(cuMemcpyHtoDAsync, "_v2" __VNPU_PTSZ, CUdeviceptr to, const void *from, size_t size,
	      CUstream stream);
__VNPU_DRIVER(cuMemcpyDtoH, "_v2" __VNPU_PTDS, void *to, CUdeviceptr from, size_t size);
__VNPU_DRIVER(cuMemcpyDtoHAsync, "_v2" __VNPU_PTSZ, void *to, CUdeviceptr from, size_t size,
	      CUstream stream);
__VNPU_DRIVER(cuMemcpyDtoD, "_v2" __VNPU_PTDS, CUdeviceptr to, CUdeviceptr from, size_t size);
__VNPU_DRIVER(cuMemcpyDtoDAsync, "_v2" __VNPU_PTSZ, CUdeviceptr to, CUdeviceptr from, size_t size,
	      CUstream stream);
__VNPU_DRIVER(cuMemcpy2D, "_v2" __VNPU_PTDS, const CUDA_MEMCPY2D *copy);
__VNPU_DRIVER(cuMemcpy2DAsync, "_v2" __VNPU_PTSZ, const CUDA_MEMCPY2D *copy, CUstream stream);
__VNPU_DRIVER(cuMemcpy3D, "_v2" __VNPU_PTDS, const CUDA_MEMCPY3D *copy);
__VNPU_DRIVER(cuMemcpy3DAsync, "_v2" __VNPU_PTSZ, const CUDA_MEMCPY3D *copy, CUstream stream);
__VNPU_DRIVER(cuMemsetD8, "_v2" __VNPU_PTDS, CUdeviceptr to, unsigned char value, size_t count);
__VNPU_DRIVER(cuMemsetD8Async, __VNPU_PTSZ, CUdeviceptr to, unsigned char value, size_t count,
	      CUstream stream);
__VNPU_DRIVER(cuMemsetD2D8, "_v2" __VNPU_PTDS, CUdeviceptr to, size_t pitch, unsigned char value,
	      size_t width, size_t height);
__VNPU_DRIVER(cuMemsetD2D8Async, __VNPU_PTSZ, CUdeviceptr to, size_t pitch, unsigned char value,
	      size_t width, size_t height, CUstream stream);
__VNPU_DRIVER(cuMemsetD16, "_v2" __VNPU_PTDS, CUdeviceptr to, unsigned short value, size_t count);
__VNPU_DRIVER(cuMemsetD16Async, __VNPU_PTSZ, CUdeviceptr to, unsigned short value, size_t count,
	      CUstream stream);
__VNPU_DRIVER(cuMemsetD2D16, "_v2" __VNPU_PTDS, CUdeviceptr to, size_t pitch, unsigned short value,
	      size_t width, size_t height);
__VNPU_DRIVER(cuMemsetD2D16Async, __VNPU_PTSZ, CUdeviceptr to, size_t pitch, unsigned short value,
	      size_t width, size_t height, CUstream stream);
__VNPU_DRIVER(cuMemsetD32, "_v2" __VNPU_PTDS, CUdeviceptr to, unsigned value, size_t count);
__VNPU_DRIVER(cuMemsetD32Async, __VNPU_PTSZ, CUdeviceptr to, unsigned value, size_t count,
	      CUstream stream);
__VNPU_DRIVER(cuMemsetD2D32, "_v2" __VNPU_PTDS, CUdeviceptr to, size_t pitch, unsigned value,
	      size_t width, size_t height);
__VNPU_DRIVER(cuMemsetD2D32Async, __VNPU_PTSZ, CUdeviceptr to, size_t pitch, unsigned value,
	      size_t width, size_t height, CUstream stream);

/* Streams and events. */
CUresult cuStreamCreate(CUstream *stream, unsigned flags);
CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int priority);
__VNPU_DRIVER(cuStreamDestroy, "_v2", CUstream stream);
__VNPU_DRIVER(cuStreamGetCtx, __VNPU_PTSZ, CUstream stream, CUcontext *context);
__VNPU_DRIVER(cuStreamGetFlags, __VNPU_PTSZ, CUstream stream, unsigned *flags);
__VNPU_DRIVER(cuStreamGetPriority, __VNPU_PTSZ, CUstream stream, int *priority);
__VNPU_DRIVER(cuStreamQuery, __VNPU_PTSZ, CUstream stream);
__VNPU_DRIVER(cuStreamSynchronize, __VNPU_PTSZ, CUstream stream);
__VNPU_DRIVER(cuStreamWaitEvent, __VNPU_PTSZ, CUstream stream, CUevent event, unsigned flags);
__VNPU_DRIVER(cuStreamAddCallback, __VNPU_PTSZ, CUstream stream, CUstreamCallback function,
	      void *argument, unsigned flags);
__VNPU_DRIVER(cuLaunchHostFunc, __VNPU_PTSZ, CUstream stream, CUhostFn function, void *argument);
__VNPU_DRIVER(cuStreamBeginCapture, "_v2" __VNPU_PTSZ, CUstream stream, CUstreamCaptureMode mode);
__VNPU_DRIVER(cuStreamEndCapture, __VNPU_PTSZ, CUstream stream, CUgraph *graph);
__VNPU_DRIVER(cuStreamIsCapturing, __VNPU_PTSZ, CUstream stream, CUstreamCaptureStatus *status);
CUresult cuEventCreate(CUevent *event, unsigned flags);
__VNPU_DRIVER(cuEventDestroy, "_v2", CUevent event);
__VNPU_DRIVER(cuEventRecord, __VNPU_PTSZ, CUevent event, CUstream stream);
CUresult cuEventQuery(CUevent event);
CUresult cuEventSynchronize(CUevent event);
CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end);

/* Graphs. */
CUresult cuGraphCreate(CUgraph *graph, unsigned flags);
CUresult cuGraphDestroy(CUgraph graph);
CUresult cuGraphAddEmptyNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
			     size_t count);
CUresult cuGraphAddKernelNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
			      size_t count, const CUDA_KERNEL_NODE_PARAMS *launch);
CUresult cuGraphKernelNodeSetParams(CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS *launch);
CUresult cuGraphExecKernelNodeSetParams(CUgraphExec executable, CUgraphNode node,
					const CUDA_KERNEL_NODE_PARAMS *launch);
CUresult cuGraphAddMemcpyNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
			      size_t count, const CUDA_MEMCPY3D *copy, CUcontext context);
CUresult cuGraphMemcpyNodeSetParams(CUgraphNode node, const CUDA_MEMCPY3D *copy);
CUresult cuGraphExecMemcpyNodeSetParams(CUgraphExec executable, CUgraphNode node,
					const CUDA_MEMCPY3D *copy, CUcontext context);
CUresult cuGraphAddMemsetNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
			      size_t count, const CUDA_MEMSET_NODE_PARAMS *fill, CUcontext context);
CUresult cuGraphMemsetNodeSetParams(CUgraphNode node, const CUDA_MEMSET_NODE_PARAMS *fill);
CUresult cuGraphExecMemsetNodeSetParams(CUgraphExec executable, CUgraphNode node,
					const CUDA_MEMSET_NODE_PARAMS *fill, CUcontext context);
CUresult cuGraphAddHostNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after,
			    size_t count, const CUDA_HOST_NODE_PARAMS *call);
CUresult cuGraphHostNodeSetParams(CUgraphNode node, const CUDA_HOST_NODE_PARAMS *call);
CUresult cuGraphExecHostNodeSetParams(CUgraphExec executable, CUgraphNode node,
				      const CUDA_HOST_NODE_PARAMS *call);
CUresult cuGraphAddDependencies(CUgraph graph, const CUgraphNode *from, const CUgraphNode *to,
				size_t count);
CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *count);
CUresult cuGraphInstantiate(CUgraphExec *executable, CUgraph graph, unsigned long long flags);
CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph,
				     unsigned long long flags);
CUresult cuGraphExecDestroy(CUgraphExec executable);
__VNPU_DRIVER(cuGraphUpload, __VNPU_PTSZ, CUgraphExec executable, CUstream stream);
__VNPU_DRIVER(cuGraphLaunch, __VNPU_PTSZ, CUgraphExec executable, CUstream stream);

__VNPU_END_C
