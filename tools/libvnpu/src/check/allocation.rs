// SPDX-License-Identifier: MIT

//! Keeps a VM's ledger in step with its buffers, and with what the program has allocated.

use std::sync::{Arc, OnceLock};

use vnpu_check::journal::Record;
use vnpu_check::{Check, Extent, Finding, Kind, Object};

use crate::mapping::Mapping;
use crate::vm::Space;
use crate::{Buffer, Vm};

/// A buffer's place in its VM's ledger.
#[derive(Debug)]
pub(crate) struct Entry {
    space: Arc<Space>,
    start: u64,
    range: Arc<Mapping>,
    /// For a buffer that the program itself has to release.
    pub allocation: OnceLock<Allocation>,
}

impl Entry {
    /// Adds a buffer to the ledger, if there is one.
    pub fn new(
        space: &Arc<Space>,
        range: &Arc<Mapping>,
        start: u64,
        size: usize,
        is_read_only: bool,
    ) -> Option<Self> {
        let extent = Extent {
            start,
            size: size as u64,
            is_read_only,
            ..Extent::default()
        };
        space.ledger.as_ref()?.add(extent);
        let space = space.clone();
        Some(Self {
            space,
            start,
            range: range.clone(),
            allocation: OnceLock::new(),
        })
    }
}

impl Drop for Entry {
    /// The ledger keeps the buffer's range of the process for a while. That stops a later buffer from
    /// having the same address, which would hide a use after free.
    fn drop(&mut self) {
        self.allocation.take();
        let Some(ledger) = self.space.ledger.as_ref() else {
            return;
        };
        if !self.space.device.is_inherited() {
            let keeper = self
                .range
                .vacate()
                .then(|| Box::new(self.range.clone()) as _);
            ledger.retire(self.start, keeper);
        }
    }
}

/// Memory that a runtime has given to the program. Drop it when the program frees the memory.
///
/// A kernel that uses the memory after that is reported, even if a list still keeps the buffer alive.
/// One that is never dropped is reported as a leak.
#[derive(Debug)]
pub struct Allocation(Option<(Arc<Space>, u64)>);

impl Allocation {
    /// For a new buffer whose contents the program may not rely on. It must be written only by
    /// commands, by the methods of [`Buffer`], and as [`initialise`](super::initialise) is told.
    pub fn uninitialised(buffer: &Buffer) -> Self {
        let ledger = buffer.space().ledger.iter();
        ledger.for_each(|ledger| ledger.follow(buffer.address()));
        Self::initialised(buffer)
    }

    /// For a buffer that is promised to hold zeros, or that the CPU may write at any time.
    pub fn initialised(buffer: &Buffer) -> Self {
        Self::new(buffer.space(), buffer.address(), buffer.size())
    }

    /// For the process's own memory, which the kernels of an SVA VM reach.
    pub fn in_process(vm: &Vm, address: usize, size: usize) -> Self {
        if let Some(ledger) = &vm.space.ledger {
            ledger.add(Extent {
                start: address as u64,
                size: size as u64,
                is_process_memory: true,
                ..Extent::default()
            });
        }
        Self::new(&vm.space, address as u64, size)
    }

    /// Ends an allocation from [`Allocation::in_process`]. `memory` frees it when it is dropped,
    /// which the checker puts off, so that the addresses are not used again at once.
    pub fn release(self, memory: impl Send + 'static) {
        let place = self.0.clone();
        // This comes first, since another thread may be given the address once `memory` is gone.
        drop(self);
        if let Some((Some(ledger), address)) = place.as_ref().map(|it| (&it.0.ledger, it.1)) {
            ledger.retire(address, Some(Box::new(memory)));
        }
    }

    fn new(space: &Arc<Space>, address: u64, size: usize) -> Self {
        if super::checks().has(Check::Leaks) {
            let leak = Finding {
                kind: Kind::Leak,
                kernel: None,
                at: None,
                other: None,
                object: Some(Object {
                    space: vnpu_check::Space::Global,
                    name: "a buffer".into(),
                    size: size as u64,
                    offset: 0,
                }),
                detail: String::new(),
                count: 1,
            };
            super::write(Record::Allocated((std::process::id(), address), leak));
        }
        Self(super::is_on().then(|| (space.clone(), address)))
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let Some((space, address)) = self.0.as_ref().filter(|it| !it.0.device.is_inherited())
        else {
            return;
        };
        space.ledger.iter().for_each(|ledger| ledger.free(*address));
        if super::checks().has(Check::Leaks) {
            super::write(Record::Freed((std::process::id(), *address)));
        }
    }
}
