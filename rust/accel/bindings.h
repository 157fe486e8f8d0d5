/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The headers that bindgen reads. It emits only what bindgen_parameters lists.
 *
 * A macro that bindgen cannot evaluate is given as a constant named
 * ACCEL_CONST_<name>, which Rust sees as <name>.
 */

#include <drm/drm_accel.h>
#include <linux/dma-buf.h>
#include <linux/dma-mapping.h>
#include <linux/interrupt.h>
#include <linux/io.h>
#include <linux/kthread.h>
#include <linux/pci.h>
#include <linux/pm_runtime.h>
#include <linux/vmalloc.h>

const unsigned long ACCEL_CONST_DMA_ATTR_COHERENT_ONLY = DMA_ATTR_REQUIRE_COHERENT;
