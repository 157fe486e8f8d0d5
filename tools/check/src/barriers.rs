// SPDX-License-Identifier: MIT

//! Barriers: whether all the threads that they name take part, and what they order.
//!
//! The chip is lenient. It does not wait for a thread that has ended, and it lets threads meet at
//! different instructions. So the checker notes who arrives, and judges a barrier when the chip ends
//! it.

use vnpu_hw::isa::{Arrival, Form, BARRIERS, LANES};
use vnpu_hw::launch::MAX_WARPS;
use vnpu_hw::warp::{members, State};
use vnpu_ptx::notes::Note;

use crate::engine::{lanes_of, Turn};
use crate::order::{Domain, Knowledge, DOMAINS};
use crate::rehearsal::Block;
use crate::report::{Deed, Particulars};
use crate::{Action, Kind};

/// Some lanes at a barrier.
#[derive(Clone, Copy)]
struct Party {
    turn: Turn,
    /// For a counted barrier: its number, and how many threads it is for.
    counted: Option<[u32; 2]>,
    /// For lanes that only arrive and do not wait: what they knew then.
    brought: Option<Knowledge>,
}

impl Party {
    fn deed(&self) -> Deed {
        let thread = self.turn.thread(self.turn.lanes.trailing_zeros() as usize);
        Deed::new(Action::Barrier, self.turn.pc, thread)
    }

    fn threads(&self) -> impl Iterator<Item = usize> + '_ {
        members(self.turn.lanes).map(|lane| self.turn.thread(lane))
    }
}

pub struct Barriers<'a> {
    notes: &'a [Note],
    threads: u32,
    /// Those at the barrier for the whole block, also as the lanes of each warp.
    whole: Vec<Party>,
    waiting: [u32; MAX_WARPS],
    /// Those at a counted barrier whose warps the chip has not yet counted, and those that it has.
    uncounted: Vec<Party>,
    counted: Vec<Party>,
    /// By [`Domain`], whether a thread has said that the next barrier does not order it.
    is_unordered: [bool; 2],
}

impl<'a> Barriers<'a> {
    pub fn new(notes: &'a [Note], threads: u32) -> Self {
        Self {
            notes,
            threads,
            whole: Vec::new(),
            waiting: [0; MAX_WARPS],
            uncounted: Vec::new(),
            counted: Vec::new(),
            is_unordered: [false; 2],
        }
    }

    pub fn start_block(&mut self) {
        *self = Self::new(self.notes, self.threads);
    }

    /// Says that the next barrier does not order `domain`.
    pub fn exempt(&mut self, domain: Domain) {
        self.is_unordered[domain as usize] = true;
    }

    pub fn arrive(&mut self, turn: &Turn, form: Form, block: &mut Block<'_, '_>) {
        let mut party = Party {
            turn: *turn,
            counted: None,
            brought: None,
        };
        if form == Form::Barrier {
            self.waiting[turn.warp] |= turn.lanes;
            return self.whole.push(party);
        }
        let lane = turn.lanes.trailing_zeros() as usize;
        party.counted = Some([2, 3].map(|field| block.values[turn.rows[field]][lane]));
        if turn.instruction.modifier() == Arrival::Arrive as u8 {
            party.brought = Some(block.order.snapshot_all(party.threads()));
        } else {
            block.registers.clear(turn.rows[0], 1, turn.lanes);
        }
        self.uncounted.push(party);
    }

    /// Judges the barriers that the chip, which is in `state`, has ended before `turn`.
    #[inline]
    pub fn catch_up(&mut self, turn: &Turn, state: &State, block: &mut Block<'_, '_>) {
        if self.waiting[turn.warp] & turn.lanes != 0 {
            self.waiting = [0; MAX_WARPS];
            let parties = std::mem::take(&mut self.whole);
            self.leave(parties, block);
        }
        if !self.uncounted.is_empty() || !self.counted.is_empty() {
            self.catch_up_counted(state, block);
        }
    }

    fn catch_up_counted(&mut self, state: &State, block: &mut Block<'_, '_>) {
        let waiters = state.counted.iter().fold(0, |all, it| all | it.waiters);
        let is_counted = |party: &mut Party| {
            let warp = party.turn.warp;
            state.warps[warp].at_barrier == 0 || waiters >> warp & 1 != 0
        };
        self.counted
            .extend(self.uncounted.extract_if(.., is_counted));
        let number =
            |party: &Party| party.counted.map_or(0, |it| it[0] as usize) % BARRIERS as usize;
        while let Some(ended) = self
            .counted
            .iter()
            .map(number)
            .find(|&it| state.counted[it].arrived == 0)
        {
            let parties = self
                .counted
                .extract_if(.., |it| number(it) == ended)
                .collect();
            self.leave(parties, block);
        }
    }

    fn leave(&mut self, mut parties: Vec<Party>, block: &mut Block<'_, '_>) {
        parties.sort_by_key(|party| party.deed().thread);
        let mut arrived = [0; MAX_WARPS];
        parties
            .iter()
            .for_each(|it| arrived[it.turn.warp] |= it.turn.lanes);
        let ([number, expected], first) =
            (parties[0].counted.unwrap_or([0, self.threads]), parties[0]);
        let is_whole = expected >= self.threads && parties.iter().all(|it| it.brought.is_none());

        // Only `__syncthreads` and its like must be the same instruction in every thread.
        let is_aligned = |it: &Party| self.notes[it.turn.pc as usize] != Note::UnalignedBarrier;
        let elsewhere = parties.iter().filter(|_| is_whole && number == 0);
        let mut elsewhere = elsewhere.filter(|it| is_aligned(it) || is_aligned(&first));
        let elsewhere = elsewhere.find(|it| it.turn.pc != first.turn.pc);
        let lacks_warps =
            arrived.iter().filter(|&&it| it != 0).count() < (expected as usize).div_ceil(LANES);
        let ended = (0..MAX_WARPS)
            .filter(|&warp| lacks_warps || arrived[warp] != 0)
            .find_map(|warp| {
                let lane = members(lanes_of(warp, self.threads) & !arrived[warp]).next()?;
                // The end of a thread has no line.
                Some(Deed::new(Action::Exit, u32::MAX, warp * LANES + lane))
            });
        if let Some(other) = elsewhere.map(Party::deed).or(ended) {
            let here = parties
                .iter()
                .filter(|it| elsewhere.is_none() || it.turn.pc == first.turn.pc);
            report(
                &Vec::from_iter(here.copied()),
                Some(other),
                expected.min(self.threads),
                block,
            );
        }

        let is_unordered = std::mem::take(&mut self.is_unordered);
        if is_whole {
            let ordered = DOMAINS.into_iter().filter(|&it| !is_unordered[it as usize]);
            return block.order.meet_block(ordered);
        }
        let waiters = || {
            parties
                .iter()
                .filter(|it| it.brought.is_none())
                .flat_map(Party::threads)
        };
        let known = block.order.snapshot_all(waiters());
        let brought = parties.iter().filter_map(|it| it.brought);
        let known = brought.fold(known, |known, more| block.order.union(known, more));
        waiters().for_each(|thread| block.order.know(thread, known));
    }

    /// Reports the barrier that the chip has trapped at, because it can never be complete.
    pub fn give_up(&mut self, block: &mut Block<'_, '_>) {
        let all = [&self.whole, &self.counted, &self.uncounted]
            .into_iter()
            .flatten();
        let mut all = Vec::from_iter(all.copied());
        all.sort_by_key(|party| (party.brought.is_some(), party.deed().thread));
        if let Some(first) = all.first().copied() {
            let (here, others): (Vec<_>, Vec<_>) =
                all.iter().partition(|it| it.turn.pc == first.turn.pc);
            let expected = first.counted.map_or(self.threads, |it| it[1]);
            report(&here, others.first().map(Party::deed), expected, block);
        }
    }
}

/// Reports that only `parties` came to a barrier for `expected` threads.
fn report(parties: &[Party], other: Option<Deed>, expected: u32, block: &mut Block<'_, '_>) {
    let count = parties.iter().flat_map(Party::threads).count();
    for _ in 0..count {
        (block.reporter).report(Kind::DivergentBarrier, parties[0].deed(), other, || {
            Particulars {
                detail: format!("{count} of {expected} threads came to this barrier"),
                object: None,
            }
        });
    }
}
