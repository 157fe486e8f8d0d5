/* SPDX-License-Identifier: MIT */
/* CUDA's runtime API, for C and C++. The manual says where vnpu differs from a GPU. */
#pragma once

#include <driver_types.h>

#define CUDART_VERSION 12040

/* Declares a function whose symbol depends on which default stream the file is compiled for. */
#define __VNPU_RUNTIME(name, suffix, ...) cudaError_t name(__VA_ARGS__) __asm__(#name suffix)

__VNPU_BEGIN_C

const char *cudaGetErrorName(cudaError_t error);
const char *cudaGetErrorString(cudaError_t error);

/* Errors and versions. */
cudaError_t cudaGetLastError(void);
cudaError_t cudaPeekAtLastError(void);
cudaError_t cudaDriverGetVersion(int *version);
cudaError_t cudaRuntimeGetVersion(int *version);

/* Devices. */
cudaError_t cudaGetDeviceCount(int *count);
cudaError_t cudaGetDevice(int *device);
cudaError_t cudaSetDevice(int device);
cudaError_t cudaGetDeviceFlags(unsigned *flags);
cudaError_t cudaSetDeviceFlags(unsigned flags);
cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int device);
cudaError_t cudaDeviceGetPCIBusId(char *text, int room, int device);
cudaError_t cudaDeviceSynchronize(void);
cudaError_t cudaThreadSynchronize(void);
cudaError_t cudaDeviceReset(void);
cudaError_t cudaThreadExit(void);
cudaError_t cudaDeviceGetLimit(size_t *value, enum cudaLimit limit);
cudaError_t cudaDeviceSetLimit(enum cudaLimit limit, size_t value);
cudaError_t cudaDeviceGetCacheConfig(enum cudaFuncCache *preference);
cudaError_t cudaDeviceSetCacheConfig(enum cudaFuncCache preference);
cudaError_t cudaDeviceGetSharedMemConfig(enum cudaSharedMemConfig *preference);
cudaError_t cudaDeviceSetSharedMemConfig(enum cudaSharedMemConfig preference);
cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest);
cudaError_t cudaDeviceCanAccessPeer(int *can, int device, int peer);
cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned flags);
cudaError_t cudaDeviceDisablePeerAccess(int peer);

/* Memory. */
cudaError_t cudaMalloc(void **memory, size_t size);
cudaError_t cudaMallocPitch(void **memory, size_t *pitch, size_t width, size_t height);
cudaError_t cudaMallocManaged(void **memory, size_t size,
			      unsigned flags __VNPU_OR(cudaMemAttachGlobal));
cudaError_t cudaMallocHost(void **memory, size_t size);
cudaError_t cudaHostAlloc(void **memory, size_t size, unsigned flags);
__VNPU_RUNTIME(cudaMallocAsync, __VNPU_PTSZ, void **memory, size_t size, cudaStream_t stream);
cudaError_t cudaFree(void *memory);
cudaError_t cudaFreeHost(void *memory);
__VNPU_RUNTIME(cudaFreeAsync, __VNPU_PTSZ, void *memory, cudaStream_t stream);
cudaError_t cudaHostRegister(void *memory, size_t size, unsigned flags);
cudaError_t cudaHostUnregister(void *memory);
cudaError_t cudaHostGetDevicePointer(void **on_device, void *on_host, unsigned flags);
cudaError_t cudaMemGetInfo(size_t *available, size_t *total);
cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *attributes, const void *pointer);
cudaError_t cudaMemAdvise(const void *memory, size_t size, enum cudaMemoryAdvise advice,
			  int device);
__VNPU_RUNTIME(cudaMemPrefetchAsync, __VNPU_PTSZ, const void *memory, size_t size, int device,
	       cudaStream_t stream __VNPU_OR(0));
__VNPU_RUNTIME(cudaStreamAttachMemAsync, __VNPU_PTSZ, cudaStream_t stream, void *memory,
	       size_t size __VNPU_OR(0), unsigned flags __VNPU_OR(cudaMemAttachSingle));
cudaError_t cudaGetSymbolAddress(void **address, const void *symbol);
cudaError_t cudaGetSymbolSize(size_t *size, const void *symbol);

/* Copies and fills. */
__VNPU_RUNTIME(cudaMemcpy, __VNPU_PTDS, void *to, const void *from, size_t size,
	       enum cudaMemcpyKind kind);
__VNPU_RUNTIME(cudaMemcpyAsync, __VNPU_PTSZ, void *to, const void *from, size_t size,
	       enum cudaMemcpyKind kind, cudaStream_t stream __VNPU_OR(0));
__VNPU_RUNTIME(cudaMemcpyPeer, __VNPU_PTDS, void *to, int to_device, const void *from,
	       int from_device, size_t size);
__VNPU_RUNTIME(cudaMemcpyPeerAsync, __VNPU_PTSZ, void *to, int to_device, const void *from,
	       int from_device, size_t size, cudaStream_t stream __VNPU_OR(0));
__VNPU_RUNTIME(cudaMemcpy2D, __VNPU_PTDS, void *to, size_t to_pitch, const void *from,
	       size_t from_pitch, size_t width, size_t height, enum cudaMemcpyKind kind);
__VNPU_RUNTIME(cudaMemcpy2DAsync, __VNPU_PTSZ, void *to, size_t to_pitch, const void *from,
	       size_t from_pitch, size_t width, size_t height, enum cudaMemcpyKind kind,
	       cudaStream_t stream __VNPU_OR(0));
__VNPU_RUNTIME(cudaMemcpy3D, __VNPU_PTDS, const struct cudaMemcpy3DParms *copy);
__VNPU_RUNTIME(cudaMemcpy3DAsync, __VNPU_PTSZ, const struct cudaMemcpy3DParms *copy,
	       cudaStream_t stream __VNPU_OR(0));
__VNPU_RUNTIME(cudaMemcpyToSymbol, __VNPU_PTDS, const void *symbol, const void *from, size_t size,
	       size_t offset __VNPU_OR(0),
	       enum cudaMemcpyKind kind __VNPU_OR(cudaMemcpyHostToDevice));
__VNPU_RUNTIME(cudaMemcpyToSymbolAsync, __VNPU_PTSZ, const void *symbol, const void *from,
	       size_t size, size_t offset __VNPU_OR(0),
	       enum cudaMemcpyKind kind __VNPU_OR(cudaMemcpyHostToDevice),
	       cudaStream_t stream __VNPU_OR(0));
__VNPU_RUNTIME(cudaMemcpyFromSymbol, __VNPU_PTDS, void *to, const void *symbol, size_t size,
	       size_t offset __VNPU_OR(0),
	       enum cudaMemcpyKind kind __VNPU_OR(cudaMemcpyDeviceToHost));
__VNPU_RUNTIME(cudaMemcpyFromSymbolAsync, __VNPU_PTSZ, void *to, const void *symbol, size_t size,
	       size_t offset __VNPU_OR(0),
	       enum cudaMemcpyKind kind __VNPU_OR(cudaMemcpyDeviceToHost),
	       cudaStream_t stream __VNPU_OR(0));
__VNPU_RUNTIME(cudaMemset, __VNPU_PTDS, void *to, int value, size_t size);
__VNPU_RUNTIME(cudaMemsetAsync, __VNPU_PTSZ, void *to, int value, size_t size,
	       cudaStream_t stream __VNPU_OR(0));
__VNPU_RUNTIME(cudaMemset2D, __VNPU_PTDS, void *to, size_t pitch, int value, size_t width,
	       size_t height);
__VNPU_RUNTIME(cudaMemset2DAsync, __VNPU_PTSZ, void *to, size_t pitch, int value, size_t width,
	       size_t height, cudaStream_t stream __VNPU_OR(0));
__VNPU_RUNTIME(cudaMemset3D, __VNPU_PTDS, struct cudaPitchedPtr to, int value,
	       struct cudaExtent extent);
__VNPU_RUNTIME(cudaMemset3DAsync, __VNPU_PTSZ, struct cudaPitchedPtr to, int value,
	       struct cudaExtent extent, cudaStream_t stream __VNPU_OR(0));

/* Streams. */
cudaError_t cudaStreamCreate(cudaStream_t *stream);
cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags);
cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned flags, int priority);
cudaError_t cudaStreamDestroy(cudaStream_t stream);
__VNPU_RUNTIME(cudaStreamGetFlags, __VNPU_PTSZ, cudaStream_t stream, unsigned *flags);
__VNPU_RUNTIME(cudaStreamGetPriority, __VNPU_PTSZ, cudaStream_t stream, int *priority);
__VNPU_RUNTIME(cudaStreamQuery, __VNPU_PTSZ, cudaStream_t stream);
__VNPU_RUNTIME(cudaStreamSynchronize, __VNPU_PTSZ, cudaStream_t stream);
__VNPU_RUNTIME(cudaStreamWaitEvent, __VNPU_PTSZ, cudaStream_t stream, cudaEvent_t event,
	       unsigned flags __VNPU_OR(0));
__VNPU_RUNTIME(cudaStreamAddCallback, __VNPU_PTSZ, cudaStream_t stream,
	       cudaStreamCallback_t function, void *argument, unsigned flags);
__VNPU_RUNTIME(cudaLaunchHostFunc, __VNPU_PTSZ, cudaStream_t stream, cudaHostFn_t function,
	       void *argument);
__VNPU_RUNTIME(cudaStreamBeginCapture, __VNPU_PTSZ, cudaStream_t stream,
	       enum cudaStreamCaptureMode mode);
__VNPU_RUNTIME(cudaStreamEndCapture, __VNPU_PTSZ, cudaStream_t stream, cudaGraph_t *graph);
__VNPU_RUNTIME(cudaStreamIsCapturing, __VNPU_PTSZ, cudaStream_t stream,
	       enum cudaStreamCaptureStatus *status);
__VNPU_RUNTIME(cudaStreamGetCaptureInfo, __VNPU_PTSZ, cudaStream_t stream,
	       enum cudaStreamCaptureStatus *status, unsigned long long *id __VNPU_OR(0));
cudaError_t cudaThreadExchangeStreamCaptureMode(enum cudaStreamCaptureMode *mode);

/* Events. */
cudaError_t cudaEventCreate(cudaEvent_t *event);
cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags);
cudaError_t cudaEventDestroy(cudaEvent_t event);
__VNPU_RUNTIME(cudaEventRecord, __VNPU_PTSZ, cudaEvent_t event, cudaStream_t stream __VNPU_OR(0));
__VNPU_RUNTIME(cudaEventRecordWithFlags, __VNPU_PTSZ, cudaEvent_t event,
	       cudaStream_t stream __VNPU_OR(0), unsigned flags __VNPU_OR(0));
cudaError_t cudaEventQuery(cudaEvent_t event);
cudaError_t cudaEventSynchronize(cudaEvent_t event);
cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t start, cudaEvent_t end);

/* Kernels. */
__VNPU_RUNTIME(cudaLaunchKernel, __VNPU_PTSZ, const void *kernel, dim3 grid, dim3 block,
	       void **arguments, size_t shared, cudaStream_t stream);
__VNPU_RUNTIME(cudaLaunchCooperativeKernel, __VNPU_PTSZ, const void *kernel, dim3 grid, dim3 block,
	       void **arguments, size_t shared, cudaStream_t stream);
__VNPU_RUNTIME(cudaLaunchKernelExC, __VNPU_PTSZ, const cudaLaunchConfig_t *how, const void *kernel,
	       void **arguments);
cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *attributes, const void *kernel);
cudaError_t cudaFuncSetAttribute(const void *kernel, enum cudaFuncAttribute attribute, int value);
cudaError_t cudaFuncSetCacheConfig(const void *kernel, enum cudaFuncCache preference);
cudaError_t cudaFuncSetSharedMemConfig(const void *kernel, enum cudaSharedMemConfig preference);
cudaError_t cudaGetFuncBySymbol(cudaFunction_t *function, const void *kernel);
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, const void *kernel,
	int threads, size_t shared);
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks, const void *kernel,
	int threads, size_t shared, unsigned flags);
cudaError_t cudaOccupancyAvailableDynamicSMemPerBlock(size_t *shared, const void *kernel,
	int blocks, int threads);

/* Graphs. */
cudaError_t cudaGraphCreate(cudaGraph_t *graph, unsigned flags);
cudaError_t cudaGraphClone(cudaGraph_t *copy, cudaGraph_t graph);
cudaError_t cudaGraphDestroy(cudaGraph_t graph);
cudaError_t cudaGraphAddEmptyNode(cudaGraphNode_t *node, cudaGraph_t graph,
				  const cudaGraphNode_t *after, size_t count);
cudaError_t cudaGraphAddChildGraphNode(cudaGraphNode_t *node, cudaGraph_t graph,
				       const cudaGraphNode_t *after, size_t count,
				       cudaGraph_t child);
cudaError_t cudaGraphAddKernelNode(cudaGraphNode_t *node, cudaGraph_t graph,
				   const cudaGraphNode_t *after, size_t count,
				   const struct cudaKernelNodeParams *launch);
cudaError_t cudaGraphKernelNodeSetParams(cudaGraphNode_t node,
					 const struct cudaKernelNodeParams *launch);
cudaError_t cudaGraphExecKernelNodeSetParams(cudaGraphExec_t executable, cudaGraphNode_t node,
					     const struct cudaKernelNodeParams *launch);
cudaError_t cudaGraphAddMemcpyNode(cudaGraphNode_t *node, cudaGraph_t graph,
				   const cudaGraphNode_t *after, size_t count,
				   const struct cudaMemcpy3DParms *copy);
cudaError_t cudaGraphMemcpyNodeSetParams(cudaGraphNode_t node,
					 const struct cudaMemcpy3DParms *copy);
cudaError_t cudaGraphExecMemcpyNodeSetParams(cudaGraphExec_t executable, cudaGraphNode_t node,
					     const struct cudaMemcpy3DParms *copy);
cudaError_t cudaGraphAddMemcpyNode1D(cudaGraphNode_t *node, cudaGraph_t graph,
				     const cudaGraphNode_t *after, size_t count, void *to,
				     const void *from, size_t size, enum cudaMemcpyKind kind);
cudaError_t cudaGraphMemcpyNodeSetParams1D(cudaGraphNode_t node, void *to, const void *from,
					   size_t size, enum cudaMemcpyKind kind);
cudaError_t cudaGraphExecMemcpyNodeSetParams1D(cudaGraphExec_t executable, cudaGraphNode_t node,
					       void *to, const void *from, size_t size,
					       enum cudaMemcpyKind kind);
cudaError_t cudaGraphAddMemsetNode(cudaGraphNode_t *node, cudaGraph_t graph,
				   const cudaGraphNode_t *after, size_t count,
				   const struct cudaMemsetParams *fill);
cudaError_t cudaGraphMemsetNodeSetParams(cudaGraphNode_t node, const struct cudaMemsetParams *fill);
cudaError_t cudaGraphExecMemsetNodeSetParams(cudaGraphExec_t executable, cudaGraphNode_t node,
					     const struct cudaMemsetParams *fill);
cudaError_t cudaGraphAddHostNode(cudaGraphNode_t *node, cudaGraph_t graph,
				 const cudaGraphNode_t *after, size_t count,
				 const struct cudaHostNodeParams *call);
cudaError_t cudaGraphHostNodeSetParams(cudaGraphNode_t node, const struct cudaHostNodeParams *call);
cudaError_t cudaGraphExecHostNodeSetParams(cudaGraphExec_t executable, cudaGraphNode_t node,
					   const struct cudaHostNodeParams *call);
cudaError_t cudaGraphAddDependencies(cudaGraph_t graph, const cudaGraphNode_t *from,
				     const cudaGraphNode_t *to, size_t count);
cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t *nodes, size_t *count);
cudaError_t cudaGraphGetEdges(cudaGraph_t graph, cudaGraphNode_t *from, cudaGraphNode_t *to,
			      size_t *count);
cudaError_t cudaGraphNodeGetType(cudaGraphNode_t node, enum cudaGraphNodeType *type);
cudaError_t cudaGraphInstantiate(cudaGraphExec_t *executable, cudaGraph_t graph,
				 unsigned long long flags __VNPU_OR(0));
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *executable, cudaGraph_t graph,
					  unsigned long long flags __VNPU_OR(0));
cudaError_t cudaGraphExecUpdate(cudaGraphExec_t executable, cudaGraph_t graph,
				cudaGraphExecUpdateResultInfo *result);
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable);
__VNPU_RUNTIME(cudaGraphUpload, __VNPU_PTSZ, cudaGraphExec_t executable, cudaStream_t stream);
__VNPU_RUNTIME(cudaGraphLaunch, __VNPU_PTSZ, cudaGraphExec_t executable, cudaStream_t stream);

/* These return cudaErrorNotSupported. */
cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t *handle, void *memory);
cudaError_t cudaIpcOpenMemHandle(void **memory, cudaIpcMemHandle_t handle, unsigned flags);
cudaError_t cudaIpcCloseMemHandle(void *memory);
cudaError_t cudaIpcGetEventHandle(cudaIpcEventHandle_t *handle, cudaEvent_t event);
cudaError_t cudaIpcOpenEventHandle(cudaEvent_t *event, cudaIpcEventHandle_t handle);
cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t *pool, int device);
cudaError_t cudaDeviceGetMemPool(cudaMemPool_t *pool, int device);
cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t pool, enum cudaMemPoolAttr attribute,
				    void *value);
cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool, enum cudaMemPoolAttr attribute,
				    void *value);
cudaError_t cudaMemPoolTrimTo(cudaMemPool_t pool, size_t size);
cudaError_t cudaMallocFromPoolAsync(void **memory, size_t size, cudaMemPool_t pool,
				    cudaStream_t stream);
cudaError_t cudaGraphAddEventRecordNode(cudaGraphNode_t *node, cudaGraph_t graph,
					const cudaGraphNode_t *after, size_t count,
					cudaEvent_t event);
cudaError_t cudaGraphAddEventWaitNode(cudaGraphNode_t *node, cudaGraph_t graph,
				      const cudaGraphNode_t *after, size_t count,
				      cudaEvent_t event);
cudaError_t cudaGraphDebugDotPrint(cudaGraph_t graph, const char *path, unsigned flags);
cudaError_t cudaFreeArray(cudaArray_t array);

/* What clang calls for <<<>>>, and what the inline functions of these headers call. */
__VNPU_RUNTIME(__cudaPushCallConfiguration, __VNPU_PTSZ, dim3 grid, dim3 block,
	       size_t shared __VNPU_OR(0), cudaStream_t stream __VNPU_OR(0));
cudaError_t __vnpuManagedSection(char *start, char *end);
cudaError_t __vnpuDescribeDevice(char *name, int room, cudaUUID_t *uuid, size_t *memory,
				 int device);
cudaError_t __vnpuBestBlockSize(int *blocks, int *threads, const void *kernel,
				size_t (*shared_for)(int), size_t shared, int limit);

__VNPU_END_C

#include <vnpu/properties.h>

static __inline__ struct cudaPos make_cudaPos(size_t x, size_t y, size_t z)
{
	struct cudaPos position = { x, y, z };

	return position;
}

static __inline__ struct cudaExtent make_cudaExtent(size_t width, size_t height, size_t depth)
{
	struct cudaExtent extent = { width, height, depth };

	return extent;
}

static __inline__ struct cudaPitchedPtr make_cudaPitchedPtr(void *memory, size_t pitch,
							    size_t width, size_t height)
{
	struct cudaPitchedPtr pointer = { memory, pitch, width, height };

	return pointer;
}

static __inline__ cudaError_t cudaMalloc3D(struct cudaPitchedPtr *to, struct cudaExtent extent)
{
	size_t rows;

	if (!to || __builtin_mul_overflow(extent.height, extent.depth, &rows))
		return cudaErrorInvalidValue;
	*to = make_cudaPitchedPtr(0, 0, extent.width, extent.height);
	return cudaMallocPitch(&to->ptr, &to->pitch, extent.width, rows);
}
