/* SPDX-License-Identifier: MIT */
/* The runtime API's C++ overloads, which take typed pointers, kernels and variables as they are. */
#pragma once

/* A program may include cuda_runtime.h inside extern "C". */
extern "C++" {

template <class Type> inline cudaError_t cudaMalloc(Type **memory, size_t size)
{
	return cudaMalloc((void **)memory, size);
}

template <class Type>
inline cudaError_t cudaMallocPitch(Type **memory, size_t *pitch, size_t width, size_t height)
{
	return cudaMallocPitch((void **)memory, pitch, width, height);
}

template <class Type>
inline cudaError_t cudaMallocManaged(Type **memory, size_t size, unsigned flags = cudaMemAttachGlobal)
{
	return cudaMallocManaged((void **)memory, size, flags);
}

template <class Type> inline cudaError_t cudaHostAlloc(Type **memory, size_t size, unsigned flags)
{
	return cudaHostAlloc((void **)memory, size, flags);
}

template <class Type> inline cudaError_t cudaMallocHost(Type **memory, size_t size, unsigned flags = 0)
{
	return cudaHostAlloc((void **)memory, size, flags);
}

template <class Type> inline cudaError_t cudaMallocAsync(Type **memory, size_t size, cudaStream_t stream)
{
	return cudaMallocAsync((void **)memory, size, stream);
}

template <class Type>
inline cudaError_t cudaHostGetDevicePointer(Type **on_device, void *on_host, unsigned flags)
{
	return cudaHostGetDevicePointer((void **)on_device, on_host, flags);
}

inline cudaError_t cudaEventCreate(cudaEvent_t *event, unsigned flags)
{
	return cudaEventCreateWithFlags(event, flags);
}

/* A variable is named by the address of its shadow in host memory. */
#define __VNPU_SHADOW(variable) ((const void *)__builtin_addressof(variable))

template <class Type> inline cudaError_t cudaGetSymbolAddress(void **address, const Type &variable)
{
	return cudaGetSymbolAddress(address, __VNPU_SHADOW(variable));
}

template <class Type> inline cudaError_t cudaGetSymbolSize(size_t *size, const Type &variable)
{
	return cudaGetSymbolSize(size, __VNPU_SHADOW(variable));
}

template <class Type>
inline cudaError_t cudaMemcpyToSymbol(const Type &variable, const void *from, size_t size,
				      size_t offset = 0, cudaMemcpyKind kind = cudaMemcpyHostToDevice)
{
	return cudaMemcpyToSymbol(__VNPU_SHADOW(variable), from, size, offset, kind);
}

template <class Type>
inline cudaError_t cudaMemcpyToSymbolAsync(const Type &variable, const void *from, size_t size,
					   size_t offset = 0,
					   cudaMemcpyKind kind = cudaMemcpyHostToDevice,
					   cudaStream_t stream = 0)
{
	return cudaMemcpyToSymbolAsync(__VNPU_SHADOW(variable), from, size, offset, kind, stream);
}

template <class Type>
inline cudaError_t cudaMemcpyFromSymbol(void *to, const Type &variable, size_t size, size_t offset = 0,
					cudaMemcpyKind kind = cudaMemcpyDeviceToHost)
{
	return cudaMemcpyFromSymbol(to, __VNPU_SHADOW(variable), size, offset, kind);
}

template <class Type>
inline cudaError_t cudaMemcpyFromSymbolAsync(void *to, const Type &variable, size_t size,
					     size_t offset = 0,
					     cudaMemcpyKind kind = cudaMemcpyDeviceToHost,
					     cudaStream_t stream = 0)
{
	return cudaMemcpyFromSymbolAsync(to, __VNPU_SHADOW(variable), size, offset, kind, stream);
}

#undef __VNPU_SHADOW

template <class Type>
inline cudaError_t cudaLaunchKernel(Type *kernel, dim3 grid, dim3 block, void **arguments,
				    size_t shared = 0, cudaStream_t stream = 0)
{
	return cudaLaunchKernel((const void *)kernel, grid, block, arguments, shared, stream);
}

template <class Type>
inline cudaError_t cudaLaunchCooperativeKernel(Type *kernel, dim3 grid, dim3 block, void **arguments,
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

template <class Type> inline cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *to, Type *kernel)
{
	return cudaFuncGetAttributes(to, (const void *)kernel);
}

template <class Type>
inline cudaError_t cudaFuncSetAttribute(Type *kernel, cudaFuncAttribute attribute, int value)
{
	return cudaFuncSetAttribute((const void *)kernel, attribute, value);
}

template <class Type> inline cudaError_t cudaFuncSetCacheConfig(Type *kernel, cudaFuncCache preference)
{
	return cudaFuncSetCacheConfig((const void *)kernel, preference);
}

template <class Type>
inline cudaError_t cudaFuncSetSharedMemConfig(Type *kernel, cudaSharedMemConfig preference)
{
	return cudaFuncSetSharedMemConfig((const void *)kernel, preference);
}

template <class Type>
inline cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, Type *kernel,
								 int threads, size_t shared)
{
	return cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks, (const void *)kernel, threads,
							     shared);
}

template <class Type>
inline cudaError_t cudaOccupancyMaxPotentialBlockSize(int *blocks, int *threads, Type *kernel,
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
