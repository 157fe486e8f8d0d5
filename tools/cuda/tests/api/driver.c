// SPDX-License-Identifier: MIT
/* The driver API, from C. */

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include "harness.h"

static const char ptx[] =
	".version 7.0 .target sm_70 .address_size 64\n"
	".global .attribute(.managed) .u32 total = 5;\n"
	".entry add(.param .u8 times, .param .u64 from) { .reg .b32 %r<2>; .reg .b64 %d;\n"
	"ld.param.u8 %r0, [times]; ld.param.u64 %d, [from]; ld.u32 %r1, [%d];\n"
	"mul.lo.u32 %r0, %r0, %r1; red.add.u32 [total], %r0; }\n"
	".entry refused() { brkpt; }\n";

static CUcontext new_context(void)
{
	CUcontext context;

	OK(cuInit(0));
	OK(cuCtxCreate(&context, 0, 0));
	return context;
}

TEST(the_driver_needs_init_and_a_context)
{
	CUcontext first, second, current;
	CUdeviceptr memory;
	const char *name;

	EQUAL(cuMemAlloc(&memory, 4), CUDA_ERROR_NOT_INITIALIZED);
	OK(cuInit(0));
	EQUAL(cuMemAlloc(&memory, 4), CUDA_ERROR_INVALID_CONTEXT);
	first = new_context();
	second = new_context();
	OK(cuMemAlloc(&memory, 4));
	OK(cuCtxPopCurrent(&current));
	CHECK(current == second);
	OK(cuCtxPushCurrent(second));
	OK(cuCtxDestroy(second));
	OK(cuCtxGetCurrent(&current));
	CHECK(current == first);
	EQUAL(cuCtxSetCurrent(second), CUDA_ERROR_INVALID_CONTEXT);
	EQUAL(cuMemFree(memory), CUDA_ERROR_INVALID_VALUE);
	OK(cuGetErrorName(CUDA_ERROR_ILLEGAL_ADDRESS, &name));
	OK(strcmp(name, "CUDA_ERROR_ILLEGAL_ADDRESS"));
	EQUAL(cuGetErrorName((CUresult)cudaErrorInvalidSymbol, &name), CUDA_ERROR_INVALID_VALUE);
}

TEST(ptx_is_loaded_and_launched)
{
	struct {
		unsigned char times;
		CUdeviceptr from;
	} packed = { 3, 0 };
	size_t size = sizeof(packed), offset;
	void *arguments[] = { &packed.times, &packed.from };
	void *extra[] = { CU_LAUNCH_PARAM_BUFFER_POINTER, &packed,
			  CU_LAUNCH_PARAM_BUFFER_SIZE, &size, CU_LAUNCH_PARAM_END };
	CUdeviceptr total;
	CUfunction add;
	CUmodule module;

	new_context();
	EQUAL(cuModuleLoadData(&module, "\177ELF"), CUDA_ERROR_INVALID_IMAGE);
	EQUAL(cuModuleLoadData(&module, ".version 7.0 }"), CUDA_ERROR_INVALID_PTX);
	EQUAL(cuModuleLoad(&module, "/no/such/file"), CUDA_ERROR_FILE_NOT_FOUND);
	OK(cuModuleLoadData(&module, ptx));
	EQUAL(cuModuleGetFunction(&add, module, "missing"), CUDA_ERROR_NOT_FOUND);
	EQUAL(cuModuleGetFunction(&add, module, "refused"), CUDA_ERROR_INVALID_PTX);
	OK(cuModuleGetFunction(&add, module, "add"));
	OK(cuFuncGetParamInfo(add, 1, &offset, NULL));
	EQUAL(offset, 8);

	OK(cuMemAlloc(&packed.from, 4));
	OK(cuMemsetD16(packed.from, 1, 2));
	OK(cuLaunchKernel(add, 2, 1, 1, 1, 1, 1, 0, NULL, arguments, NULL));
	OK(cuLaunchKernel(add, 1, 1, 1, 5, 1, 1, 0, NULL, NULL, extra));
	size = 8;
	EQUAL(cuLaunchKernel(add, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, extra), CUDA_ERROR_INVALID_VALUE);
	EQUAL(cuLaunchKernel(add, 0, 1, 1, 1, 1, 1, 0, NULL, arguments, NULL),
	      CUDA_ERROR_INVALID_VALUE);
	OK(cuCtxSynchronize());
	OK(cuModuleGetGlobal(&total, &size, module, "total"));
	EQUAL(*(unsigned int *)total, 5 + 7 * 3 * 0x10001);
	OK(cuModuleUnload(module));
	EQUAL(cuLaunchKernel(add, 1, 1, 1, 1, 1, 1, 0, NULL, arguments, NULL),
	      CUDA_ERROR_INVALID_HANDLE);
}

TEST(the_two_apis_share_the_primary_context)
{
	char rows[2][3] = { "ab", "cd" }, column[2];
	CUDA_MEMCPY2D copy = { .srcXInBytes = 1, .srcMemoryType = CU_MEMORYTYPE_DEVICE,
			       .srcPitch = 3, .dstMemoryType = CU_MEMORYTYPE_HOST,
			       .dstHost = column, .dstPitch = 1, .WidthInBytes = 1, .Height = 2 };
	CUcontext primary, owner;

	OK(cudaMalloc((void **)&copy.srcDevice, sizeof(rows)));
	OK(cuDevicePrimaryCtxRetain(&primary, 0));
	OK(cuPointerGetAttribute(&owner, CU_POINTER_ATTRIBUTE_CONTEXT, copy.srcDevice));
	CHECK(owner == primary);
	OK(cuDevicePrimaryCtxRelease(0));
	OK(cuMemcpyHtoD(copy.srcDevice, rows, sizeof(rows)));
	OK(cuMemcpy2D(&copy));
	OK(memcmp(column, "bd", 2));
}

TEST(functions_are_found_by_name_and_version)
{
	void *library = dlopen("libcuda.so.1", RTLD_NOW), *found;
	CUdriverProcAddressQueryResult status;
	const struct {
		const char *name, *symbol;
		int version, flags;
	} cases[] = {
		{ "cuInit", "cuInit", 12000, 0 },
		{ "cuMemAlloc", "cuMemAlloc_v2", 12000, 0 },
		{ "cuCtxCreate", "cuCtxCreate_v2", 11030, 0 },
		{ "cuCtxCreate", "cuCtxCreate_v3", 12000, 0 },
		{ "cuGetProcAddress", "cuGetProcAddress", 11030, 0 },
		{ "cuMemcpyHtoD", "cuMemcpyHtoD_v2_ptds", 12000, 2 },
		{ "cuLaunchKernel", "cuLaunchKernel_ptsz", 12000, 2 },
	};

	CHECK(library);
	for (size_t i = 0; i < sizeof(cases) / sizeof(*cases); i++) {
		OK(cuGetProcAddress(cases[i].name, &found, cases[i].version, cases[i].flags, &status));
		CHECK(found && found == dlsym(library, cases[i].symbol));
	}
	OK(cuGetProcAddress("cuserid", &found, 12000, 0, &status));
	CHECK(!found && status == CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND);
}
