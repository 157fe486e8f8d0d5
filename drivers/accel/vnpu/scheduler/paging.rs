// SPDX-License-Identifier: GPL-2.0

//! What the memory manager asks of the chip: moves by the paging engine, TLB invalidations, and the
//! window of a chip with no MMU.

use super::{Mode, Scheduler, State, SECOND};
use accel::alarm;
use kernel::{
    prelude::*,
    time::{delay::fsleep, Delta},
};
use vnpu_hw::{
    address::BusAddress,
    dump::Trigger,
    regs,
    slot::{Move, Outcome, Slot},
};

/// The bytes of moves in one entry.
pub(super) const MOVES_SIZE: usize = 16 << 10;
/// How long an entry of the paging engine may take. It may clear all of local memory.
pub(super) const PAGING_TIMEOUT: u64 = 60 * SECOND;
/// How long the engines may take to acknowledge an invalidation.
const INVALIDATION_TIMEOUT: u64 = 20 * SECOND;

#[derive(Clone, Copy, Default)]
enum Request {
    #[default]
    None,
    Queued(Slot),
    Running(Slot),
    Ended(Result),
}

#[derive(Default)]
pub(super) struct Paging {
    request: Request,
    /// The last value written to `INVALIDATE`.
    invalidation: u32,
    /// Counts the times that the chip has started afresh, with no translations.
    starts: u64,
    /// The first page of the window and its size.
    window: (u32, u32),
}

impl Scheduler {
    /// Runs `moves` on the paging engine, and waits for them. None may write what any reads.
    pub(crate) fn page(&self, moves: &[Move]) -> Result {
        let _awake = self.bus.power().get()?;
        let block = self.moves.lock()?;
        for moves in moves.chunks(const { MOVES_SIZE / size_of::<Move>() }) {
            block.write(0, moves)?;
            let slot = Slot {
                commands: block.address(),
                size: size_of_val(moves) as u64,
                ..Slot::default()
            };
            self.update(|state| state.paging.request = Request::Queued(slot));
            self.wait(|state| match state.paging.request {
                Request::Ended(result) => Some(result),
                _ => None,
            })?;
        }
        Ok(())
    }

    /// Returns when the chip can no longer use what was removed from the page tables at `root`.
    ///
    /// Reclaim calls this, so it does not allocate, wake the chip or wait for a fence.
    pub(crate) fn invalidate_tlb(&self, root: BusAddress) {
        self.invalidate(Some(root));
    }

    /// With no `root`, this waits for every engine.
    pub(super) fn invalidate(&self, root: Option<BusAddress>) {
        let Some(ticket) = self.state.lock().begin_invalidation(root) else {
            return;
        };
        let start = alarm::now();
        while !self.state.lock().is_invalidated(ticket) {
            let waited = alarm::now().saturating_sub(start);
            if waited > INVALIDATION_TIMEOUT {
                return self.update(|state| state.give_up_on(Trigger::Invalidation));
            }
            // A tile takes microseconds on a host, and many milliseconds under emulation.
            fsleep(Delta::from_nanos(
                (waited / 4).clamp(20_000, 2_000_000) as i64
            ));
        }
    }

    /// Sets what a chip with no MMU may reach of local memory, in pages.
    pub(crate) fn set_window(&self, base: u32, pages: u32) {
        let mut state = self.state.lock();
        state.paging.window = (base, pages);
        if matches!(state.mode, Mode::Running | Mode::Draining { .. }) {
            state.write_window();
        }
    }
}

impl State {
    fn write_window(&self) {
        self.bus.write(regs::WINDOW_BASE, self.paging.window.0);
        self.bus.write(regs::WINDOW_PAGES, self.paging.window.1);
    }

    /// Sets the chip up after a reset or a loss of power.
    pub(super) fn start_paging(&mut self) {
        self.paging.invalidation = 0;
        self.paging.starts = self.paging.starts.wrapping_add(1);
        self.write_window();
    }

    pub(super) fn dispatch_paging(&mut self) {
        let Request::Queued(slot) = self.paging.request else {
            return;
        };
        self.paging.request = match (self.mode, self.engines.last_mut()) {
            (Mode::Running, Some(engine)) if !self.suspending => {
                engine.push(self.now, None, &slot);
                Request::Running(slot)
            }
            (Mode::Wedged, _) => Request::Ended(Err(EIO)),
            (Mode::Gone, _) => Request::Ended(Err(ENODEV)),
            _ => return,
        };
        if trace::run::is_on() && matches!(self.paging.request, Request::Running(_)) {
            self.trace_run(self.settings.paging_engine().0.into(), false);
        }
    }

    /// Notes how the paging engine's entry ended. Moves can be repeated, so a reset loses nothing.
    pub(super) fn paged(&mut self, outcome: Option<Outcome>) {
        self.paging.request = match (self.paging.request, outcome) {
            (Request::Running(_), Some(Outcome::Done)) => Request::Ended(Ok(())),
            (Request::Running(slot), Some(Outcome::Skipped)) if self.mode != Mode::Running => {
                Request::Queued(slot)
            }
            _ => Request::Ended(Err(EIO)),
        };
    }

    /// Makes the moves that are running fail, once a reset has stopped them.
    pub(super) fn condemn_paging(&mut self) {
        self.paging.request = Request::None;
    }

    fn begin_invalidation(&mut self, root: Option<BusAddress>) -> Option<(u64, u32)> {
        // An entry starts with an empty TLB, so only those in slots now can hold a translation.
        // But a write-back cache may hold data for the pages at any time.
        let mut entries = self.engines.iter().flat_map(|engine| engine.entries());
        let in_use = |root: BusAddress| entries.any(|entry| entry.may_use(root));
        if self.settings.coherent && !root.is_none_or(in_use) {
            return None;
        }
        match self.mode {
            Mode::Off | Mode::Wedged | Mode::Gone => return None,
            // Only the end of the reset counts.
            Mode::Resetting { .. } => {}
            Mode::Running | Mode::Draining { .. } => {
                self.paging.invalidation = self.paging.invalidation.wrapping_add(1);
                self.bus.write(regs::INVALIDATE, self.paging.invalidation);
            }
        }
        Some((self.paging.starts, self.paging.invalidation))
    }

    fn is_invalidated(&self, (starts, serial): (u64, u32)) -> bool {
        match self.mode {
            _ if starts != self.paging.starts => true,
            Mode::Off | Mode::Wedged | Mode::Gone => true,
            Mode::Resetting { .. } => false,
            Mode::Running | Mode::Draining { .. } => {
                let done = self.bus.read(regs::INVALIDATE_DONE);
                let wanted = self.paging.invalidation.wrapping_sub(serial);
                done.wrapping_sub(serial) <= wanted
                    || (done == regs::GONE && self.bus.read(regs::VERSION) == regs::GONE)
            }
        }
    }
}
