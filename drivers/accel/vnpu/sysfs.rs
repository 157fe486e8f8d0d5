// SPDX-License-Identifier: GPL-2.0

//! The device's files in sysfs, for engine load and memory use. Reading them does not wake the
//! chip.

use crate::{chip::Kind, device::Npu};
use accel::drm::{self, sysfs::Entry};
use kernel::time::{delay::fsleep, Delta};

/// How long a read of `npu_busy_percent` watches the engines.
const SAMPLE: Delta = Delta::from_millis(100);

/// The load on the compute engines over the next [`SAMPLE`], rounded to a whole percentage. Each
/// read measures for itself, so that readers share no state and never get an old figure.
fn busy_percent(npu: &drm::Device<Npu>) -> u64 {
    let (start, before) = npu.scheduler.busy_time(Kind::Compute);
    fsleep(SAMPLE);
    let (end, after) = npu.scheduler.busy_time(Kind::Compute);
    let engines = npu.settings.compute_engines.into();
    let capacity = end.since(start).times(engines).as_nanos();
    let busy = after.minus(before).times(100).as_nanos();
    busy.saturating_add(capacity / 2)
        .checked_div(capacity)
        .unwrap_or(0)
}

pub(crate) const ENTRIES: &[Entry<Npu>] = &[
    Entry {
        name: c"npu_busy_percent",
        read: busy_percent,
    },
    Entry {
        name: c"mem_info_system_used",
        read: |npu| npu.memory.regions().system.used,
    },
    Entry {
        name: c"mem_info_local_used",
        read: |npu| npu.memory.regions().local.used,
    },
    Entry {
        name: c"mem_info_local_total",
        read: |npu| npu.memory.regions().local.size,
    },
];
