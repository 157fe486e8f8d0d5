/* SPDX-License-Identifier: MIT */
/* Programs include this header by name. All that it should declare comes with cuda_runtime.h. */
#pragma once

#include <cuda_runtime.h>
