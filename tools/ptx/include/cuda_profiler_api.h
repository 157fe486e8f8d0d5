/* SPDX-License-Identifier: MIT */
/* These succeed and change nothing: `vnpu profile` and `vnpu trace` record the whole program. */
#pragma once

#include <driver_types.h>

__VNPU_BEGIN_C
cudaError_t cudaProfilerStart(void);
cudaError_t cudaProfilerStop(void);
__VNPU_END_C
