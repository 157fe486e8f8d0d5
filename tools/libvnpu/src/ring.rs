// SPDX-License-Identifier: MIT

//! The ring and the doorbell of a user queue, through which work starts with no system call.

use std::fmt;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::Mutex;

use rustix::io::Errno;
use vnpu_hw::address::PAGE_SIZE;
use vnpu_hw::queue::{DoorbellPage, RingEntry};
use zerocopy::IntoBytes;

use crate::{device::lock, sys, Buffer, Device, Result, Vm};

/// Enough that a burst of launches does not have to wait for room.
const ENTRIES: u64 = 1 << 14;

/// How often a wait looks at the doorbell page before it sleeps in the driver.
const SPINS: u32 = 200;

/// A word of the doorbell page.
macro_rules! word {
    ($ring:expr, $field:ident) => {
        $ring.word(std::mem::offset_of!(DoorbellPage, $field))
    };
}

#[derive(Debug)]
pub(crate) struct Ring {
    entries: Buffer,
    doorbell: Buffer,
    /// For each thread that sleeps in the driver, how many entries it waits for.
    awaited: Mutex<Vec<u64>>,
}

/// A user queue's ring and doorbell at one moment.
#[derive(Clone, Copy, Debug)]
pub struct RingState {
    /// How many entries the process has put in the ring. Storing this rings the doorbell.
    pub put: u64,
    /// How many the chip has completed.
    pub get: u64,
    /// Whether the chip has stopped looking at `put`, so that the next submit has to wake it.
    pub asleep: bool,
    /// Entry `put - 1`, if there is one.
    pub newest: Option<RingEntry>,
}

impl fmt::Display for RingState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "put={} get={} asleep={}",
            self.put,
            self.get,
            u8::from(self.asleep)
        )?;
        match self.newest {
            Some(RingEntry { commands, size }) => {
                write!(
                    f,
                    " ring[{}]={{ commands={commands:#x} size={size} }}",
                    (self.put - 1) % ENTRIES
                )
            }
            None => Ok(()),
        }
    }
}

fn offset_of_entry(index: u64) -> usize {
    (index % ENTRIES) as usize * size_of::<RingEntry>()
}

impl Ring {
    pub fn new(vm: &Vm) -> Result<Self> {
        Ok(Self {
            entries: vm.buffer(ENTRIES as usize * size_of::<RingEntry>())?,
            doorbell: vm.buffer(PAGE_SIZE as usize)?,
            awaited: Mutex::default(),
        })
    }

    /// Creates the context that `like` describes, fed by this ring, and returns its handle.
    pub fn create(
        &self,
        device: &Device,
        like: sys::drm_vnpu_context_create,
    ) -> Result<u32, Errno> {
        let create = sys::drm_vnpu_user_queue_create {
            vm: like.vm,
            engine: like.engine,
            priority: like.priority,
            flags: like.flags,
            ring: self.entries.address(),
            entries: ENTRIES as u32,
            doorbell: self.doorbell.handle(),
            ..Default::default()
        };
        device.call(create).map(|created| created.context)
    }

    fn word(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: The offset is of a word in the page, which stays mapped as long as `self`, and
        // which this process and the chip access only atomically. A forked child, which has no such
        // mapping, is refused before it gets here.
        unsafe { AtomicU64::from_ptr(self.doorbell.memory().add(offset).cast()) }
    }

    /// How many entries are complete.
    pub fn get(&self) -> u64 {
        word!(self, get).load(SeqCst)
    }

    pub fn state(&self) -> Result<RingState> {
        self.doorbell.device().check_process()?;
        let put = word!(self, put).load(SeqCst);
        let mut newest = [RingEntry::default()];
        self.entries
            .read(offset_of_entry(put.wrapping_sub(1)), &mut newest)?;
        Ok(RingState {
            put,
            get: self.get(),
            asleep: word!(self, asleep).load(SeqCst) != 0,
            newest: (put > 0).then_some(newest[0]),
        })
    }

    /// If the ring is too full for entry `index`, how many entries to wait for. That leaves room
    /// for many, so that a producer that is faster than the chip seldom sleeps.
    pub fn must_await(&self, index: u64) -> Option<u64> {
        (index.saturating_sub(self.get()) >= ENTRIES).then(|| index - ENTRIES / 2)
    }

    /// Writes entry `index`, the next one, and rings. Returns whether the chip has to be woken.
    pub fn push(&self, index: u64, commands: Range<u64>) -> Result<bool> {
        let entry = RingEntry {
            commands: commands.start,
            size: commands.end - commands.start,
        };
        (self.entries).store(offset_of_entry(index), entry.as_bytes())?;
        word!(self, put).store(index + 1, SeqCst);
        let asleep = word!(self, asleep);
        Ok(asleep.load(SeqCst) != 0 && asleep.swap(0, SeqCst) != 0)
    }

    /// Does `wait`, which names no pointer, as a wait for that many entries.
    pub fn wait(&self, device: &Device, mut wait: sys::drm_vnpu_wait) -> Result<(), Errno> {
        let spins = if wait.deadline_ns > 0 { SPINS } else { 1 };
        for _ in 0..spins {
            if self.get() >= wait.value {
                return Ok(());
            }
            std::hint::spin_loop();
        }
        wait.pointer = word!(self, get).as_ptr() as u64;
        let count = wait.value;
        self.change_awaited(|awaited| awaited.push(count));
        // SAFETY: The pointer is to a word of the doorbell page, which the driver only reads.
        let result = unsafe { sys::ioctl(device, &mut wait) };
        self.change_awaited(|awaited| {
            if let Some(own) = awaited.iter().position(|&other| other == count) {
                awaited.swap_remove(own);
            }
        });
        result
    }

    /// Changes who sleeps, and tells the chip which entry the first of them needs.
    fn change_awaited(&self, change: impl FnOnce(&mut Vec<u64>)) {
        let mut awaited = lock(&self.awaited);
        change(&mut awaited);
        if let Some(&first) = awaited.iter().min() {
            word!(self, wake_at).store(first, SeqCst);
        }
        word!(self, waiters).store(awaited.len() as u64, SeqCst);
    }
}
