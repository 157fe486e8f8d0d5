/* SPDX-License-Identifier: MIT */
/* All that device code can use with no #include of its own. */
#pragma once

#include <device_launch_parameters.h>
#include <vnpu/atomics.h>
#include <vnpu/conversions.h>
#include <vnpu/integers.h>
#include <vnpu/libc.h>
#include <vnpu/maths.h>
#include <vnpu/memory.h>
#include <vnpu/simd.h>
#include <vnpu/warps.h>

#ifdef __VNPU_WHOLE_PROGRAM
#if !__has_include(<new>)
#error "The headers of C++ are missing. Install g++."
#endif
/* Programs that were written for nvcc count on these. */
#include <assert.h>
#include <limits.h>
#include <math.h>
#include <new>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#else
/* A file of device code alone needs none of the host's headers, which may not be installed. */
#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")
#endif
