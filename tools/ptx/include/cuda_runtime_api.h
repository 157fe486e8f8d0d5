/* SPDX-License-Identifier: MIT */
/* The runtime API. */
#pragma once

#include <vector_types.h>
