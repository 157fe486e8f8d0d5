/* SPDX-License-Identifier: MIT */
/* What the runtime and the driver API share: their handles, and how their functions are declared. */
#pragma once

#include <stddef.h>

typedef struct CUstream_st *CUstream, *cudaStream_t;
typedef struct CUevent_st *CUevent, *cudaEvent_t;
typedef struct CUfunc_st *CUfunction, *cudaFunction_t;
typedef struct CUgraph_st *CUgraph, *cudaGraph_t;
typedef struct CUgraphNode_st *CUgraphNode, *cudaGraphNode_t;
typedef struct CUgraphExec_st *CUgraphExec, *cudaGraphExec_t;
typedef struct CUmemPoolHandle_st *CUmemoryPool, *cudaMemPool_t;
typedef struct CUuuid_st { char bytes[16]; } CUuuid, cudaUUID_t;
typedef void (*CUhostFn)(void *argument), (*cudaHostFn_t)(void *argument);

/* The library has a twin of each function that takes a stream, in which 0 is the thread's own. */
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
#define __VNPU_PTSZ "_ptsz"
#define __VNPU_PTDS "_ptds"
#else
#define __VNPU_PTSZ ""
#define __VNPU_PTDS ""
#endif

#ifdef __cplusplus
#define __VNPU_OR(value) = value
#define __VNPU_BEGIN_C extern "C" {
#define __VNPU_END_C }
#else
#define __VNPU_OR(value)
#define __VNPU_BEGIN_C
#define __VNPU_END_C
#endif

/* Calling conventions, which are empty on Linux. */
#define CUDAAPI
#define CUDARTAPI
#define CUDA_CB
#define CUDART_CB
