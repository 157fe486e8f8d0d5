// SPDX-License-Identifier: GPL-2.0

//! What user space learns of a recovery: the devcoredump, and the uevent of a wedged device.
//!
//! The dump is captured into memory that was reserved at probe. Handing it out allocates, so a
//! worker does that after the fences have signalled.

use super::{job::Tenant, Scheduler, State};
use crate::device::Npu;
use accel::{
    drm,
    work::{Class, Worker},
};
use kernel::{prelude::*, sync::aref::ARef};
use vnpu_hw::{
    dump::{self, Header, Rung, Trigger},
    settings::Settings,
};
use zerocopy::FromZeros;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Empty,
    /// Recovery is in progress. Hangs of other engines meanwhile share this dump.
    Open,
    Complete,
}

pub(super) struct Dump {
    stage: Stage,
    header: Header,
    engines: KVVec<dump::Engine>,
    /// The device is wedged, and the uevent has not been sent.
    wedged: bool,
}

impl Dump {
    pub(super) fn new(settings: &Settings) -> Result<Self> {
        let engines = settings.engines().into();
        Ok(Self {
            stage: Stage::Empty,
            header: Header::default(),
            engines: KVVec::from_elem(dump::Engine::new_zeroed(), engines, GFP_KERNEL)?,
            wedged: false,
        })
    }

    pub(super) fn is_open(&self) -> bool {
        self.stage == Stage::Open
    }

    pub(super) fn escalate(&mut self, rung: Rung) {
        self.header.rung = self.header.rung.max(rung as u32);
        self.wedged |= rung == Rung::Wedged;
    }

    /// Completes the dump, and returns how long the recovery took.
    pub(super) fn close(&mut self, now: u64) -> u64 {
        self.stage = Stage::Complete;
        now.saturating_sub(self.header.time_ns)
    }
}

impl State {
    /// Captures the engines, and says whether it did: a dump that is open stays as it is.
    pub(super) fn open_dump(&mut self, trigger: Trigger, engine: usize) -> bool {
        if self.dump.is_open() {
            return false;
        }
        self.dump.stage = Stage::Open;
        self.dump.header = Header {
            magic: dump::MAGIC,
            version: dump::VERSION,
            features: self.settings.features(),
            local_mb: self.settings.local_mb,
            trigger: trigger as u32,
            rung: Rung::ContextStopped as u32,
            engine: engine as u32,
            time_ns: self.now,
            ..Header::default()
        };
        for (engine, copy) in self.engines.iter().zip(&mut self.dump.engines) {
            engine.capture(copy);
        }
        true
    }

    /// Names the guilty job.
    pub(super) fn blame_in_dump(&mut self, job: &Tenant) {
        let header = self.dump.header;
        if let Some(queue) = self.queue(job.key) {
            self.dump.header = Header {
                pid: queue.account.pid as u32,
                name: queue.account.name,
                context: queue.name,
                seqno: job.seqno.0,
                used_ns: job.used,
                budget_ns: job.allowance.budget.unwrap_or(0),
                ..header
            };
        }
    }
}

impl Scheduler {
    /// Gives the scheduler the device through which it reports.
    pub(crate) fn attach(dev: &drm::Device<Npu>) -> Result {
        let own = ARef::from(dev);
        let reporter = Worker::new(Class::Background, move || {
            // If there is no memory, or no device, then there is no report either.
            let _ = report_dump(&own);
            if core::mem::take(&mut own.scheduler.state.lock().dump.wedged) {
                let _ = own.report_wedged();
            }
        })?;
        dev.scheduler.state.lock().workers.reporter = Some(reporter);
        Ok(())
    }
}

fn report_dump(dev: &drm::Device<Npu>) -> Result {
    let size = size_of::<dump::Engine>()
        .saturating_mul(dev.settings.engines().into())
        .saturating_add(size_of::<Header>());
    let mut bytes = VVec::from_elem(0, size, GFP_KERNEL)?;
    {
        let dump = &mut dev.scheduler.state.lock().dump;
        if dump.stage != Stage::Complete {
            return Ok(());
        }
        dump.stage = Stage::Empty;
        let engines = dump.engines.as_slice();
        dump.header
            .write_to_prefix(&mut bytes)
            .map_err(|_| EINVAL)?;
        engines.write_to_suffix(&mut bytes).map_err(|_| EINVAL)?;
    }
    dev.report_coredump(bytes)
}
