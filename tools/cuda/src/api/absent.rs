// SPDX-License-Identifier: MIT

//! Functions that vnpu lacks. They are exported so that a program which can do without them loads,
//! and gets an error that it can act on. The caller clears up a C call's arguments, so one body serves
//! all.

use crate::Error;

entries! {
    // Arrays, textures and surfaces.
    fn cuArrayCreate_v2 | cuArray3DCreate_v2 | cuArrayDestroy | cuMipmappedArrayCreate
        | cuTexObjectCreate | cuTexObjectDestroy | cuSurfObjectCreate | cuSurfObjectDestroy
        | cuModuleGetTexRef | cuModuleGetSurfRef | cuMemcpyHtoA_v2 | cuMemcpyAtoH_v2
        | cudaMallocArray | cudaMalloc3DArray | cudaFreeArray | cudaMemcpy2DToArray
        | cudaMemcpy2DFromArray | cudaCreateTextureObject | cudaDestroyTextureObject
        | cudaCreateSurfaceObject | cudaDestroySurfaceObject(_) {
        Err(Error::NotSupported)
    }

    // Sharing with other processes and APIs.
    fn cuIpcGetMemHandle | cuIpcOpenMemHandle_v2 | cuIpcCloseMemHandle | cuIpcGetEventHandle
        | cuIpcOpenEventHandle | cudaIpcGetMemHandle | cudaIpcOpenMemHandle | cudaIpcCloseMemHandle
        | cudaIpcGetEventHandle | cudaIpcOpenEventHandle | cuImportExternalMemory
        | cuExternalMemoryGetMappedBuffer | cuDestroyExternalMemory | cuImportExternalSemaphore
        | cuGraphicsMapResources | cuGraphicsUnmapResources(_) {
        Err(Error::NotSupported)
    }

    // Managing virtual memory, and memory pools.
    fn cuMemAddressReserve | cuMemAddressFree | cuMemCreate | cuMemRelease | cuMemMap | cuMemUnmap
        | cuMemSetAccess | cuMemGetAllocationGranularity | cuMemPoolCreate | cuMemPoolDestroy
        | cuMemPoolGetAttribute | cuMemPoolSetAttribute | cuMemPoolTrimTo | cuMemAllocFromPoolAsync
        | cuDeviceGetDefaultMemPool | cuDeviceGetMemPool | cuDeviceSetMemPool
        | cudaDeviceGetDefaultMemPool | cudaDeviceGetMemPool | cudaMemPoolSetAttribute
        | cudaMemPoolGetAttribute | cudaMemPoolTrimTo | cudaMallocFromPoolAsync(_) {
        Err(Error::NotSupported)
    }

    // Linking at run time, and undocumented tables.
    fn cuLinkCreate_v2 | cuLinkAddData_v2 | cuLinkAddFile_v2 | cuLinkComplete | cuLinkDestroy
        | cuLibraryLoadData | cuLibraryLoadFromFile | cuLibraryGetKernel | cuLibraryUnload
        | cuGetExportTable(_) {
        Err(Error::NotSupported)
    }

    // Newer hardware's features, and the rarer parts of streams and graphs.
    fn cuOccupancyMaxActiveClusters | cuOccupancyMaxPotentialClusterSize
        | cuLaunchCooperativeKernelMultiDevice | cuGreenCtxCreate | cuTensorMapEncodeTiled
        | cuStreamWaitValue32_v2 | cuStreamWaitValue64_v2 | cuStreamWriteValue32_v2
        | cuStreamWriteValue64_v2 | cuStreamBatchMemOp_v2 | cuStreamGetCaptureInfo_v2
        | cuStreamUpdateCaptureDependencies | cuGraphAddEventRecordNode | cuGraphAddEventWaitNode
        | cuGraphAddMemAllocNode | cuGraphAddMemFreeNode | cuGraphDebugDotPrint
        | cudaGraphAddEventRecordNode | cudaGraphAddEventWaitNode | cudaGraphDebugDotPrint(_) {
        Err(Error::NotSupported)
    }
}
