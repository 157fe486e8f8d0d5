/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The headers that bindgen reads. It emits only what bindgen_parameters lists.
 *
 * A macro that bindgen cannot evaluate is given as a constant named
 * ACCEL_CONST_<name>, which Rust sees as <name>.
 */

#include <drm/drm_accel.h>
#include <drm/drm_exec.h>
#include <drm/drm_prime.h>
#include <linux/dma-buf.h>
#include <linux/dma-mapping.h>
#include <linux/hmm.h>
#include <linux/interrupt.h>
#include <linux/io.h>
#include <linux/kthread.h>
#include <linux/pci.h>
#include <linux/pm_runtime.h>
#include <linux/vmalloc.h>

const unsigned long ACCEL_CONST_DMA_ATTR_COHERENT_ONLY = DMA_ATTR_REQUIRE_COHERENT;
const unsigned int ACCEL_CONST_EXEC_IGNORE_DUPLICATES = DRM_EXEC_IGNORE_DUPLICATES;
const unsigned int ACCEL_CONST_EXEC_INTERRUPTIBLE_WAIT = DRM_EXEC_INTERRUPTIBLE_WAIT;
const gfp_t ACCEL_CONST_GFP_FS_BIT = __GFP_FS;
const unsigned int ACCEL_CONST_PIN_LONGTERM = FOLL_LONGTERM;
const unsigned int ACCEL_CONST_PIN_WRITE = FOLL_WRITE;
