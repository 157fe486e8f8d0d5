// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The doorbell monitor. A store to memory wakes nobody, so the paging engine looks at the doorbells
//! of the queues that are in no run list whenever it has nothing to do.

use super::{run_list::Place, Engine, Wait};
use crate::{Host, Memory, Stray};
use core::mem::offset_of;
use vnpu_hw::{
    address::{BusAddress, Location},
    queue::{members, QueueState, Table},
    regs::EngineKind,
};

/// The time between two looks, in nanoseconds.
const PERIOD: u64 = 200_000;

/// Makes each watched queue ready whose doorbell has rung, and says whether there was one.
fn poll(memory: &mut impl Memory, table: BusAddress) -> Result<bool, Stray> {
    let watched = Location::System(table).offset(offset_of!(Table, watched) as u64);
    let (idle, ready) = (QueueState::Idle as u64, QueueState::Ready as u64);
    let mut found = false;
    for index in members(memory.load(watched)?) {
        let place = Place::new(table, index);
        if place.doorbell(memory)?.has_rung(memory)? {
            // An engine may have taken the queue since the bit was read.
            found |= memory.compare_exchange(place.state_word(), idle, ready)? == idle;
        }
    }
    Ok(found)
}

impl Engine<'_> {
    /// What an engine with no entry does, and how long it may then sleep.
    pub(super) fn rest<H: Host>(&mut self, host: &H) -> Wait {
        if !H::POLLS || self.job.kind() != EngineKind::Paging || self.registers.is_broken() {
            return Wait::Wake;
        }
        let Some(table) = self.chip.monitored_table() else {
            return Wait::Wake;
        };
        // Invalidations wait for this look, so that a doorbell can be taken away.
        self.registers.acknowledge(Some(self.invalidations));
        let found = poll(&mut host.memory(), table);
        self.acknowledge();
        match found {
            Ok(true) => host.interrupt(),
            Ok(false) => {}
            Err(Stray) => {
                self.chip.count_stray();
                return Wait::Wake;
            }
        }
        Wait::Until(host.now().saturating_add(PERIOD))
    }
}
