// SPDX-License-Identifier: GPL-2.0

//! What the memory manager asks of the chip. It comes through the scheduler because the chip's
//! state is under the scheduler's mutex.

use super::Scheduler;
use crate::{
    chip::Blame,
    clock::{Span, Time},
    memory::Hardware,
};
use kernel::{
    prelude::*,
    time::{delay::fsleep, Delta},
};
use vnpu_hw::{
    address::BusAddress,
    dump::Trigger,
    regs::EngineIndex,
    slot::{Move, Slot},
};

/// The bytes of moves in one entry of the paging engine.
pub(super) const MOVES_SIZE: usize = 16 << 10;

/// How long the engines may take to acknowledge an invalidation.
const INVALIDATION_TIMEOUT: Span = Span::from_secs(20);
/// An engine acknowledges between two tiles. A tile takes microseconds on a host, and many
/// milliseconds under emulation, so the time between two looks grows from the one to the other.
const SHORTEST_POLL: Span = Span::from_micros(20);
const LONGEST_POLL: Span = Span::from_millis(2);

impl Hardware for Scheduler {
    fn run_moves(&self, moves: &[Move]) -> Result {
        let _awake = self.bus.power().get()?;
        let block = self.moves.lock()?;
        for moves in moves.chunks(const { MOVES_SIZE / size_of::<Move>() }) {
            block.write(0, moves)?;
            let slot = Slot {
                commands: block.address(),
                size: size_of_val(moves) as u64,
                ..Slot::default()
            };
            self.update(|state| state.chip.queue_moves(slot));
            self.wait(|state| state.chip.take_moved())?;
        }
        Ok(())
    }

    fn invalidate(&self, root: Option<BusAddress>) {
        let Some(invalidation) = self.state.lock().chip.invalidate(root) else {
            return;
        };
        let start = Time::start();
        let mut now = start;
        while !self.update(|state| state.chip.is_invalidated(state.now, invalidation)) {
            now = now.tick();
            let waited = now.steady_since(start);
            if waited > INVALIDATION_TIMEOUT {
                // The caller is about to free memory that the chip may still be using.
                return self.update(|state| {
                    let (now, chip) = (state.now, &mut state.chip);
                    chip.open_dump(now, Trigger::Invalidation, EngineIndex(0), Blame::default());
                    chip.wedge(now);
                });
            }
            let pause = waited.share(4).max(SHORTEST_POLL).min(LONGEST_POLL);
            fsleep(Delta::from_nanos(pause.as_nanos() as i64));
        }
    }

    fn set_window(&self, pages: u32) {
        self.state.lock().chip.set_window(pages);
    }
}
