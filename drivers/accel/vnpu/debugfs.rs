// SPDX-License-Identifier: GPL-2.0

//! The device's files in debugfs: the scheduler's settings, faults on demand, and what is where.

use crate::{device::Npu, inject::Rule, memory};
use accel::drm::debugfs::Entry;
use kernel::{prelude::*, seq_print};

/// A file that holds one field of the tuning, in units of `$unit`.
macro_rules! setting {
    ($name:literal, $field:ident, $unit:expr, $range:expr) => {
        Entry {
            name: $name,
            show: |npu, out| seq_print!(out, "{}\n", npu.scheduler.tuning().$field / $unit),
            store: Some(|npu, text| {
                let value = text.parse().ok().filter(|value| $range.contains(value));
                let value: u64 = value.ok_or(EINVAL)?;
                npu.scheduler
                    .tune(|tuning| tuning.$field = value.saturating_mul($unit));
                Ok(())
            }),
        }
    };
}

const MICROSECOND: u64 = 1_000;
const MILLISECOND: u64 = 1_000_000;
const MOST: u64 = u32::MAX as u64;
const QUANTA: core::ops::RangeInclusive<u64> =
    vnpu_sched::MIN_QUANTUM / MICROSECOND..=vnpu_sched::MAX_QUANTUM / MICROSECOND;

pub(crate) const ENTRIES: &[Entry<Npu>] = &[
    setting!(c"timeout_ms", budget, MILLISECOND, 1..=MOST),
    setting!(c"preempt_timeout_ms", patience, MILLISECOND, 1..=MOST),
    setting!(c"quantum_us", quantum, MICROSECOND, QUANTA),
    setting!(c"hang_limit", hang_limit, 1, 0..=MOST),
    Entry {
        name: c"queues",
        show: |npu, out| npu.scheduler.show_queues(out),
        store: None,
    },
    Entry {
        name: c"slots",
        show: |npu, out| npu.scheduler.show_slots(out),
        store: None,
    },
    Entry {
        name: c"vms",
        show: memory::show_vms,
        store: None,
    },
    Entry {
        name: c"page_tables",
        show: memory::show_page_tables,
        store: None,
    },
    Entry {
        name: c"inject",
        show: |npu, out| {
            for rule in npu.scheduler.injections().iter() {
                seq_print!(out, "{}\n", rule);
            }
        },
        store: Some(|npu, text| {
            if text == "clear" {
                npu.scheduler.clear_injections();
                return Ok(());
            }
            let rule = Rule::parse(text)?;
            let _awake = npu.bus.power().get()?;
            npu.scheduler.inject(rule)
        }),
    },
];
