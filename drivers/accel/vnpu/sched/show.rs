// SPDX-License-Identifier: GPL-2.0

//! The queues and the slots as text, for debugfs.

use super::{queue::Queue, Scheduler};
use crate::{
    chip::{Engine, Kind},
    clock::Time,
};
use kernel::{prelude::*, seq_file::SeqFile, seq_print};
use vnpu_hw::regs::EngineIndex;
use vnpu_sched::Priority;

pub(super) fn priority_name(priority: Priority) -> &'static CStr {
    match priority {
        Priority::Low => c"low",
        Priority::Normal => c"normal",
        Priority::High => c"high",
        Priority::Realtime => c"realtime",
    }
}

/// Prints a line for each context.
pub(crate) fn show_queues(scheduler: &Scheduler, out: &SeqFile) {
    let state = scheduler.state.lock();
    for kind in Kind::ALL {
        (state.queues.iter(kind)).for_each(|queue| show_queue(queue, out));
    }
}

fn show_queue(queue: &Queue, out: &SeqFile) {
    let (config, jobs) = (queue.config(), queue.jobs().count());
    let (client, pid) = (queue.account().number(), queue.account().pid());
    seq_print!(
        out,
        "client={} context={} pid={} ",
        client,
        queue.handle(),
        pid
    );
    let priority = priority_name(config.priority);
    seq_print!(out, "kind={} priority={} ", config.kind.name(), priority);
    let (ended, time) = (queue.timeline()).read(|it| (it.ended.0, it.engine_time.as_nanos()));
    seq_print!(out, "jobs={} ended={} engine_ns={} ", jobs, ended, time);
    let form = match config.ring {
        Some(_) => "user",
        None => "kernel",
    };
    let activity = match jobs {
        _ if queue.is_banned() => "banned",
        _ if queue.is_in_slot() => "in-slot",
        _ if queue.is_parked() => "faulted",
        0 => "idle",
        _ => "waiting",
    };
    seq_print!(out, "queue={} state={}\n", form, activity);
}

/// Prints the chip's mode, and each engine with its entries, oldest first.
pub(crate) fn show_slots(scheduler: &Scheduler, out: &SeqFile) {
    let state = scheduler.state.lock();
    let (now, chip) = (state.now.tick(), &state.chip);
    seq_print!(out, "chip={}\n", chip.mode_name());
    for kind in Kind::ALL {
        let indices = kind.engines(chip.settings()).map(EngineIndex);
        for engine in indices.filter_map(|index| chip.engine(index)) {
            show_engine(now, engine, kind.name(), out, |work| {
                work.identify(chip, &state.queues)
            });
        }
    }
    let own = |(): &()| trace::Job::of_driver(chip.parent());
    show_engine(now, chip.paging_engine(), c"paging", out, own);
}

fn show_engine<'a, T: Copy>(
    now: Time,
    engine: &Engine<T>,
    kind: &CStr,
    out: &SeqFile,
    identify: impl Fn(&T) -> trace::Job<'a>,
) {
    let (index, health) = (engine.index().0, engine.health_name());
    seq_print!(out, "engine={} kind={} health={}\n", index, kind, health);
    for entry in engine.entries() {
        let job = identify(entry.work());
        seq_print!(out, "  client={} context={} ", job.client, job.context);
        let age = now.since(entry.queued_at()).as_nanos();
        seq_print!(out, "seqno={} age_ns={} ", job.seqno, age);
        seq_print!(out, "stopping={}\n", u8::from(entry.is_stopping()));
    }
}
