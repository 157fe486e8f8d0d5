// SPDX-License-Identifier: GPL-2.0

//! The device's files in debugfs: the scheduler's settings, fault injection, and listings of the
//! queues, slots, VMs and page tables.

use crate::{clock::Span, device::Npu, inject::Rule, memory, sched};
use accel::drm::debugfs::Entry;
use core::{convert::identity, ops::RangeInclusive};
use kernel::{prelude::*, seq_print};

/// A file that holds one field of the scheduler's tuning as a number in `$range`. `$read` turns
/// the field into that number, and `$make` does the opposite.
macro_rules! setting {
    ($name:literal, $field:ident, $read:path, $make:path, $range:expr) => {
        Entry {
            name: $name,
            show: |npu, out| seq_print!(out, "{}\n", $read(npu.scheduler.tuning().$field)),
            store: Some(|npu, text| {
                let value = text.parse().ok().filter(|value| $range.contains(value));
                let value: u64 = value.ok_or(EINVAL)?;
                npu.scheduler.tune(|tuning| tuning.$field = $make(value));
                Ok(())
            }),
        }
    };
}

const MOST: u64 = u32::MAX as u64;
const QUANTA: RangeInclusive<u64> = Span::from_nanos(vnpu_sched::MIN_QUANTUM).as_micros()
    ..=Span::from_nanos(vnpu_sched::MAX_QUANTUM).as_micros();

pub(crate) const ENTRIES: &[Entry<Npu>] = &[
    setting!(
        c"timeout_ms",
        timeout,
        Span::as_millis,
        Span::from_millis,
        1..=MOST
    ),
    setting!(
        c"preempt_timeout_ms",
        preempt_timeout,
        Span::as_millis,
        Span::from_millis,
        1..=MOST
    ),
    setting!(
        c"quantum_us",
        quantum,
        Span::as_micros,
        Span::from_micros,
        QUANTA
    ),
    setting!(c"hang_limit", hang_limit, identity, identity, 0..=MOST),
    Entry {
        name: c"queues",
        show: |npu, out| sched::show_queues(&npu.scheduler, out),
        store: None,
    },
    Entry {
        name: c"slots",
        show: |npu, out| sched::show_slots(&npu.scheduler, out),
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
            npu.scheduler.poll_errors();
            for rule in npu.injector.rules().iter() {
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
