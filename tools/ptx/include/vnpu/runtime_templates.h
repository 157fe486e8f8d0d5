/* SPDX-License-Identifier: MIT */
/* The runtime API's C++ overloads, which take typed pointers, kernels and variables as they are. */
#pragma once

/* A program may include cuda_runtime.h inside extern "C". */
extern "C++" {

template <class T> inline cudaError_t cudaMalloc(T **memory, size_t size)
{
	return cudaMalloc((void **)memory, size);
}

template <class T>
inline cudaError_t cudaMallocPitch(T **memory, size_t *pitch, size_t width, size_t height)
{
	return cudaMallocPitch((void **)memory, pitch, width, height);
}

template <class T>
inline cudaError_t cudaMallocManaged(T **memory, size_t size, unsigned flags = cudaMemAttachGlobal)
{
	return cudaMallocManaged((void **)memory, size, flags);
}

template <class T> inline cudaError_t cudaHostAlloc(T **memory, size_t size, unsigned flags)
{
	return cudaHostAlloc((void **)memory, size, flags);
}

template <class T> inline cudaError_t cudaMallocHost(T **memory, size_t size, unsigned flags = 0)
{
	return cudaHostAlloc((void **)memory, size, flags);
}

template <class T> inline cudaError_t cudaMallocAsync(T **memory, size_t size, cudaStream_t stream)
{
	return cudaMallocAsync((void **)memory, size, stream);
}

template <class T>
inline cudaError_t cudaHostGetDevicePointer(T **on_device, void *on_host, unsigned flags)
{
	return cudaHostGetDevicePointer((void **)on_device, on_host, flags);
}

inline cudaError_t cudaEventCreate(cudaEvent_t *event, unsigned flags)
{
	return cudaEventCreateWithFlags(event, flags);
}

/* A variable is named by the address of its shadow in host memory. */
#define __VNPU_SHADOW(variable) ((const void *)__builtin_addressof(variable))

template <class T> inline cudaError_t cudaGetSymbolAddress(void **address, const T &variable)
{
	return cudaGetSymbolAddress(address, __VNPU_SHADOW(variable));
}

template <class T> inline cudaError_t cudaGetSymbolSize(size_t *size, const T &variable)
{
	return cudaGetSymbolSize(size, __VNPU_SHADOW(variable));
}

template <class T>
inline cudaError_t cudaMemcpyToSymbol(const T &variable, const void *from, size_t size,
				      size_t offset = 0, cudaMemcpyKind kind = cudaMemcpyHostToDevice)
{
	return cudaMemcpyToSymbol(__VNPU_SHADOW(variable), from, size, offset, kind);
}

template <class T>
inline cudaError_t cudaMemcpyToSymbolAsync(const T &variable, const void *from, size_t size,
					   size_t offset = 0,
					   cudaMemcpyKind kind = cudaMemcpyHostToDevice,
					   cudaStream_t stream = 0)
{
	return cudaMemcpyToSymbolAsync(__VNPU_SHADOW(variable), from, size, offset, kind, stream);
}

template <class T>
inline cudaError_t cudaMemcpyFromSymbol(void *to, const T &variable, size_t size, size_t offset = 0,
					cudaMemcpyKind kind = cudaMemcpyDeviceToHost)
{
	return cudaMemcpyFromSymbol(to, __VNPU_SHADOW(variable), size, offset, kind);
}

template <class T>
inline cudaError_t cudaMemcpyFromSymbolAsync(void *to, const T &variable, size_t size,
					     size_t offset = 0,
					     cudaMemcpyKind kind = cudaMemcpyDeviceToHost,
					     cudaStream_t stream = 0)
{
	return cudaMemcpyFromSymbolAsync(to, __VNPU_SHADOW(variable), size, offset, kind, stream);
}

#undef __VNPU_SHADOW

template <class T>
inline cudaError_t cudaLaunchKernel(T *kernel, dim3 grid, dim3 block, void **arguments,
				    size_t shared = 0, cudaStream_t stream = 0)
{
	return cudaLaunchKernel((const void *)kernel, grid, block, arguments, shared, stream);
}

template <class T>
inline cudaError_t cudaLaunchCooperativeKernel(T *kernel, dim3 grid, dim3 block, void **arguments,
					       size_t shared = 0, cudaStream_t stream = 0)
{
	return cudaLaunchCooperativeKernel((const void *)kernel, grid, block, arguments, shared,
					   stream);
}

template <class... Parameters, class... Arguments>
inline cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t *how, void (*kernel)(Parameters...),
				      Arguments &&...arguments)
{
	/* The call converts each argument to its parameter's type. */
	return [&](Parameters... converted) {
		void *pointers[] = { (void *)__builtin_addressof(converted)..., 0 };

		return cudaLaunchKernelExC(how, (const void *)kernel, pointers);
	}(static_cast<Arguments &&>(arguments)...);
}

template <class T> inline cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *to, T *kernel)
{
	return cudaFuncGetAttributes(to, (const void *)kernel);
}

template <class T>
inline cudaError_t cudaFuncSetAttribute(T *kernel, cudaFuncAttribute attribute, int value)
{
	return cudaFuncSetAttribute((const void *)kernel, attribute, value);
}

template <class T> inline cudaError_t cudaFuncSetCacheConfig(T *kernel, cudaFuncCache preference)
{
	return cudaFuncSetCacheConfig((const void *)kernel, preference);
}

template <class T>
inline cudaError_t cudaFuncSetSharedMemConfig(T *kernel, cudaSharedMemConfig preference)
{
	return cudaFuncSetSharedMemConfig((const void *)kernel, preference);
}

template <class T>
inline cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, T *kernel,
								 int threads, size_t shared)
{
	return cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks, (const void *)kernel, threads,
							     shared);
}

template <class T>
inline cudaError_t cudaOccupancyMaxPotentialBlockSize(int *blocks, int *threads, T *kernel,
						      size_t shared = 0, int limit = 0)
{
	return __vnpuBestBlockSize(blocks, threads, (const void *)kernel, 0, shared, limit);
}

/* The form of CUDA 11. There is never anything to log. */
inline cudaError_t cudaGraphInstantiate(cudaGraphExec_t *executable, cudaGraph_t graph,
					cudaGraphNode_t *, char *, size_t)
{
	return cudaGraphInstantiateWithFlags(executable, graph, 0);
}

}
