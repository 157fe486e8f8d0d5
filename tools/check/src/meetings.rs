// SPDX-License-Identifier: MIT

//! Shuffles, votes and `__syncwarp`: whether all the lanes that they name take part.
//!
//! The chip is lenient, and goes on without lanes that have ended or wait elsewhere. So the checker
//! notes who arrives, and judges a meeting when the chip ends it.

use vnpu_hw::isa::{Exchange, LANES};
use vnpu_hw::launch::MAX_WARPS;
use vnpu_hw::warp::{members, Warp};

use crate::engine::Turn;
use crate::registers::{Origin, Shadow};
use crate::rehearsal::Block;
use crate::report::{Deed, Particulars};
use crate::{Action, Kind};

/// A lane that waits for others of its warp.
#[derive(Clone, Copy)]
struct Guest {
    turn: Turn,
    mask: u32,
    /// What it brings, and for a shuffle the lane that it reads.
    value: Shadow,
    source: Option<usize>,
}

impl Guest {
    fn exchange(&self) -> Option<Exchange> {
        Exchange::decode(self.turn.instruction.modifier())
    }

    fn deed(&self, lane: usize) -> Deed {
        let action = match self.exchange() {
            Some(Exchange::Nothing) => Action::SyncWarp,
            Some(Exchange::Shuffle(_)) => Action::Shuffle,
            _ => Action::Vote,
        };
        Deed::new(action, self.turn.pc, self.turn.thread(lane))
    }
}

pub struct Meetings {
    threads: u32,
    /// For each warp, the lanes that wait for other lanes.
    at_sync: [u32; MAX_WARPS],
    /// For each warp, the lanes that have accessed memory while others of it waited.
    busy: [u32; MAX_WARPS],
    /// By thread. It is filled when it is first needed.
    guests: Vec<Option<Guest>>,
}

impl Meetings {
    pub fn new(threads: u32) -> Self {
        Self {
            threads,
            at_sync: [0; MAX_WARPS],
            busy: [0; MAX_WARPS],
            guests: Vec::new(),
        }
    }

    pub fn start_block(&mut self) {
        (self.at_sync, self.busy) = Default::default();
    }

    /// Notes that the lanes of `turn` have more to do than to end.
    #[inline]
    pub fn note_work(&mut self, turn: &Turn) {
        if self.at_sync[turn.warp] != 0 {
            self.busy[turn.warp] |= turn.lanes;
        }
    }

    /// Judges the meetings of `warp` that have ended. The chip has that warp in `state`.
    ///
    /// A mask may name lanes that have ended, or that had nothing left to do but end.
    #[inline]
    pub fn catch_up(&mut self, warp: usize, state: &Warp, block: &mut Block<'_, '_>) {
        while let released @ 1.. = self.at_sync[warp] & !state.at_sync {
            let alive = state.active | state.ready | state.at_sync | state.at_barrier;
            self.leave(warp, released, alive | self.busy[warp], block);
            if self.at_sync[warp] == 0 {
                self.busy[warp] = 0;
            }
        }
    }

    pub fn arrive(&mut self, turn: &Turn, block: &mut Block<'_, '_>) {
        (self.guests).resize((self.threads as usize).next_multiple_of(LANES), None);
        let [_, a, b, c] = turn.rows;
        for lane in members(turn.lanes) {
            let word = |row: usize| block.values[row][lane];
            let (value, source) = match Exchange::decode(turn.instruction.modifier()) {
                Some(Exchange::Nothing) => (Shadow::default(), None),
                Some(Exchange::Shuffle(mode)) => {
                    let source = mode.source(lane as u32, word(c), word(c + 1));
                    let choice = block.registers.first_undefined(c, 2, lane);
                    let source = source.map_or(lane, |source| source as usize);
                    (choice.unwrap_or(block.registers.get(b, lane)), Some(source))
                }
                _ => (block.registers.get(b, lane), None),
            };
            self.guests[turn.thread(lane)] = Some(Guest {
                turn: *turn,
                mask: word(a),
                value,
                source,
            });
        }
        self.at_sync[turn.warp] |= turn.lanes;
    }

    /// Judges the meeting of the first of the `released` lanes, and of those that share its mask.
    /// Of the lanes in that mask, the `expected` ones had to come.
    fn leave(&mut self, warp: usize, released: u32, expected: u32, block: &mut Block<'_, '_>) {
        let guests = &self.guests[warp * LANES..][..LANES];
        let guest = |lane: usize| guests[lane].as_ref().expect("the lane has arrived");
        let mask = guest(released.trailing_zeros() as usize).mask;
        let alike = members(released).filter(|&lane| guest(lane).mask == mask);
        let group = alike.fold(0, |group, lane| group | 1 << lane);
        self.at_sync[warp] &= !group;

        let missing = mask & expected & !group;
        let is_sound = missing == 0 && group & !mask == 0;
        let elsewhere = members(missing & self.at_sync[warp]).next();
        let other = elsewhere.map(|lane| guest(lane).deed(lane));
        let undefined = members(group).filter(|&lane| guest(lane).value.undefined != 0);
        let undefined: u32 = undefined.fold(0, |lanes, lane| lanes | 1 << lane);
        for lane in members(group) {
            let own = guest(lane);
            if missing != 0 || mask >> lane & 1 == 0 {
                let particulars = || Particulars {
                    detail: format!(
                        "the mask is {mask:#010x}, but the lanes that came are {group:#010x}"
                    ),
                    object: None,
                };
                (block.reporter).report(Kind::DivergentWarp, own.deed(lane), other, particulars);
            }
            let shadow = match (own.exchange(), own.source) {
                (Some(Exchange::Nothing), _) => continue,
                (_, Some(source)) if group >> source & 1 != 0 => guest(source).value,
                // One bug gets one report.
                _ if !is_sound => Shadow::default(),
                (_, Some(_)) => Shadow::undefined(Origin {
                    by: Some((own.turn.pc, own.turn.thread(lane) as u16)),
                    ..Origin::default()
                }),
                _ if undefined == 0 => Shadow::default(),
                (exchange, None) => {
                    let all =
                        Shadow::undefined(guest(undefined.trailing_zeros() as usize).value.origin);
                    match exchange {
                        Some(Exchange::Ballot) => Shadow { undefined, ..all },
                        _ => all,
                    }
                }
            };
            block.registers.set(own.turn.rows[0], lane, shadow);
        }
        // Shuffles and votes are not promised to order memory.
        if members(group).all(|lane| guest(lane).exchange() == Some(Exchange::Nothing)) {
            block.order.meet_warp(warp, group);
        }
    }
}
