// SPDX-License-Identifier: GPL-2.0

//! The queues and the slots as text, for debugfs.

use super::{engine::Health, events::priority_name, Key, Kind, Mode, Scheduler};
use accel::alarm;
use kernel::{seq_file::SeqFile, seq_print};

impl Scheduler {
    /// Prints a line for each context.
    pub(crate) fn show_queues(&self, out: &SeqFile) {
        let mut state = self.state.lock();
        for kind in Kind::ALL {
            let mut last = None;
            while let Some(id) = kind.of(&state.policies).next_context(last) {
                last = Some(id);
                let Some(queue) = state.queue(Key(kind, id)) else {
                    continue;
                };
                let (client, pid) = (queue.account.number, queue.account.pid);
                seq_print!(out, "client={} context={} pid={} ", client, queue.name, pid);
                let priority = priority_name(queue.priority);
                seq_print!(out, "kind={} priority={} ", kind.name(), priority);
                let (ended, time) = queue.timeline.read(|it| (it.ended.0, it.engine_ns));
                let (jobs, activity) = (queue.len(), queue.activity());
                seq_print!(out, "jobs={} ended={} engine_ns={} ", jobs, ended, time);
                let form = if queue.ring.is_some() {
                    "user"
                } else {
                    "kernel"
                };
                seq_print!(out, "queue={} state={}\n", form, activity);
            }
        }
    }

    /// Prints the chip's mode, and each engine with its entries, oldest first.
    pub(crate) fn show_slots(&self, out: &SeqFile) {
        let state = self.state.lock();
        let now = alarm::now();
        let mode = match state.mode {
            Mode::Off => "off",
            Mode::Running => "running",
            Mode::Draining { .. } => "draining",
            Mode::Resetting { .. } => "resetting",
            Mode::Wedged => "wedged",
            Mode::Gone => "gone",
        };
        seq_print!(out, "chip={}\n", mode);
        for (index, engine) in state.engines.iter().enumerate() {
            let health = match engine.health {
                Health::Working => "working",
                Health::Resetting { .. } => "resetting",
                Health::Broken => "broken",
            };
            let kind = state.engine_name(index);
            seq_print!(out, "engine={} kind={} health={}\n", index, kind, health);
            for entry in engine.entries() {
                let job = state.identify_entry(entry);
                seq_print!(out, "  client={} context={} ", job.client, job.context);
                let age = now.saturating_sub(entry.queued_at);
                seq_print!(out, "seqno={} age_ns={} ", job.seqno, age);
                seq_print!(out, "stopping={}\n", u8::from(entry.stop_at.is_some()));
            }
        }
    }
}
