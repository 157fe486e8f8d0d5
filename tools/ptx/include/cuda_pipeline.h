/* SPDX-License-Identifier: MIT */
/* Of CUDA's pipelines, only the primitives are provided. */
#pragma once

#include <cuda_pipeline_primitives.h>
