// SPDX-License-Identifier: MIT

//! Turns what a rehearsal notices into findings, one for each place.

use std::collections::HashMap;

use vnpu_ptx::{Kernel, Place};

use crate::engine::place;
use crate::objects::Objects;
use crate::registers::Origin;
use crate::spin::Deadlock;
use crate::{variables, Action, Finding, Job, Kind, Object, Side};

/// Something that a thread did.
#[derive(Clone, Copy, Debug)]
pub struct Deed {
    pub action: Action,
    pub bytes: u32,
    pub pc: u32,
    /// The block's number in the grid, if it is not the running block.
    pub block: Option<u64>,
    pub thread: usize,
}

impl Deed {
    /// A deed in the running block that is no access.
    pub fn new(action: Action, pc: u32, thread: usize) -> Self {
        Self {
            action,
            bytes: 0,
            pc,
            block: None,
            thread,
        }
    }
}

/// The line of an instruction. One that the compiler added has that of the last one that it did not.
pub fn place_of(kernel: &Kernel, pc: u32) -> Option<Place> {
    let places = kernel.places.get(..=pc as usize)?;
    places.iter().copied().rfind(|&place| place != Place::NONE)
}

/// The parts of a finding that are worked out only the first time.
#[derive(Default)]
pub struct Particulars {
    pub object: Option<Object>,
    pub detail: String,
}

pub struct Reporter<'a> {
    job: &'a Job<'a>,
    /// It gets each finding at once, in case the launch never ends, and again with any later count.
    sink: &'a mut dyn FnMut(Finding),
    /// The number of the running block.
    pub block: u64,
    /// Set once the rehearsal has left the path that the device will take.
    pub is_muted: bool,
    /// By kind and instructions. The counts are of what the sink has not been told.
    places: HashMap<(Kind, Action, u32, Option<u32>), Finding>,
}

impl<'a> Reporter<'a> {
    pub fn new(job: &'a Job<'a>, sink: &'a mut dyn FnMut(Finding)) -> Self {
        Self {
            job,
            sink,
            block: 0,
            is_muted: false,
            places: HashMap::new(),
        }
    }

    fn side(&self, deed: Deed) -> Side {
        let Job {
            bundle,
            kernel,
            launch,
            ..
        } = self.job;
        let source = place_of(kernel, deed.pc);
        Side {
            action: deed.action,
            bytes: deed.bytes,
            source: source.and_then(|place| bundle.source_line(place)),
            block: place(deed.block.unwrap_or(self.block), launch.grid),
            thread: place(deed.thread as u64, launch.block),
        }
    }

    #[cold]
    pub fn report(
        &mut self,
        kind: Kind,
        at: Deed,
        other: Option<Deed>,
        particulars: impl FnOnce() -> Particulars,
    ) {
        if self.is_muted || !self.job.checks.has(kind.check()) {
            return;
        }
        let key = (kind, at.action, at.pc, other.map(|other| other.pc));
        if let Some(known) = self.places.get_mut(&key) {
            known.count += 1;
            return;
        }
        let Particulars { object, detail } = particulars();
        let finding = Finding {
            kind,
            kernel: Some(variables::kernel_name(self.job.kernel)),
            at: Some(self.side(at)),
            other: other.map(|other| self.side(other)),
            object,
            detail,
            count: 0,
        };
        (self.sink)(Finding {
            count: 1,
            ..finding.clone()
        });
        self.places.insert(key, finding);
    }

    /// Reports the use of an undefined value.
    pub fn undefined(&mut self, at: Deed, origin: Origin, objects: &Objects) {
        let other = origin.by.map(|(pc, thread)| Deed {
            bytes: origin.bytes.into(),
            ..match origin.bytes {
                0 => Deed::new(Action::Shuffle, pc, thread.into()),
                _ => Deed::new(Action::Read, pc, thread.into()),
            }
        });
        let detail = match other.map(|other| other.action) {
            None => "the value comes from a variable that was never assigned",
            Some(Action::Shuffle) => "the value comes from a lane that took no part in the shuffle",
            Some(_) => "",
        };
        self.report(Kind::Uninitialised, at, other, || Particulars {
            object: objects.describe(origin.object, origin.address),
            detail: detail.into(),
        });
    }

    pub fn deadlock(&mut self, deadlock: Deadlock, objects: &Objects) {
        self.is_muted = false;
        match deadlock {
            Deadlock::Between(read, write) => {
                self.report(Kind::Deadlock, read.deed, Some(write), || Particulars {
                    object: objects.describe(read.object, read.address),
                    detail: "a device need not start the second block until the first has ended"
                        .into(),
                })
            }
            Deadlock::Within(deed) => self.report(Kind::Deadlock, deed, None, || Particulars {
                object: None,
                detail: "the loop never ends; a flag that it waits for must be volatile or atomic"
                    .into(),
            }),
        }
    }

    pub fn finish(self) {
        let repeated = self.places.into_values().filter(|it| it.count > 0);
        repeated.for_each(self.sink);
    }
}
