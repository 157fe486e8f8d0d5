// SPDX-License-Identifier: MIT

//! Barriers, shuffles and votes: whether all the threads that they name take part.
//!
//! The chip is lenient. It does not wait for a thread that has ended, and it lets threads meet at
//! different barriers. So the checker notes who arrives, and judges a meeting when the chip ends it.

use vnpu_hw::isa::{Exchange, LANES};
use vnpu_hw::launch::MAX_WARPS;
use vnpu_hw::warp::members;
use vnpu_ptx::notes::Note;

use crate::engine::Turn;
use crate::order::{Domain, DOMAINS};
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

pub struct Meetings<'a> {
    notes: &'a [Note],
    /// For each warp, the lanes that the block has.
    lanes: [u32; MAX_WARPS],
    /// Those that wait at the barrier, and those that wait for other lanes.
    at_barrier: [u32; MAX_WARPS],
    at_sync: [u32; MAX_WARPS],
    /// The turns in which threads came to the barrier.
    arrivals: Vec<Turn>,
    /// By [`Domain`], whether a thread has said that the barrier does not order it.
    is_unordered: [bool; 2],
    /// By thread. It is filled when it is first needed.
    guests: Vec<Option<Guest>>,
}

impl<'a> Meetings<'a> {
    pub fn new(notes: &'a [Note], threads: u32) -> Self {
        let lanes = |warp| threads.saturating_sub((warp * LANES) as u32);
        Self {
            notes,
            lanes: std::array::from_fn(|warp| !u32::MAX.unbounded_shl(lanes(warp))),
            at_barrier: [0; MAX_WARPS],
            at_sync: [0; MAX_WARPS],
            arrivals: Vec::new(),
            is_unordered: [false; 2],
            guests: Vec::new(),
        }
    }

    pub fn start_block(&mut self) {
        (self.at_barrier, self.at_sync) = Default::default();
        self.arrivals.clear();
    }

    /// Says that the next barrier does not order `domain`.
    pub fn exempt(&mut self, domain: Domain) {
        self.is_unordered[domain as usize] = true;
    }

    /// Judges the meetings that the lanes of `turn` have been let go from. The chip has the lanes
    /// `still_at_sync` of their warp waiting.
    #[inline]
    pub fn catch_up(&mut self, turn: &Turn, still_at_sync: u32, block: &mut Block<'_, '_>) {
        if self.at_barrier[turn.warp] & turn.lanes != 0 {
            self.leave_barrier(block);
        }
        while let released @ 1.. = self.at_sync[turn.warp] & !still_at_sync {
            self.leave_sync(turn.warp, released, block);
        }
    }

    pub fn arrive_at_barrier(&mut self, turn: &Turn) {
        self.at_barrier[turn.warp] |= turn.lanes;
        self.arrivals.push(*turn);
    }

    fn leave_barrier(&mut self, block: &mut Block<'_, '_>) {
        self.arrivals
            .sort_by_key(|it| (it.warp, it.lanes.trailing_zeros()));
        let (arrived, first) = (std::mem::take(&mut self.at_barrier), self.arrivals[0]);
        let thread = |warp: usize, lanes: u32| warp * LANES + lanes.trailing_zeros() as usize;
        let deed = |it: &Turn| Deed::new(Action::Barrier, it.pc, thread(it.warp, it.lanes));
        let is_aligned = |it: &Turn| self.notes[it.pc as usize] != Note::UnalignedBarrier;
        let is_elsewhere = |it: &&Turn| it.pc != first.pc && (is_aligned(it) || is_aligned(&first));
        let ended = (0..MAX_WARPS).find(|&warp| arrived[warp] != self.lanes[warp]);
        let ended = ended.map(|warp| thread(warp, self.lanes[warp] & !arrived[warp]));
        let elsewhere = self.arrivals.iter().find(is_elsewhere).map(deed);

        if let Some(other) = elsewhere.or(ended.map(ended_thread)) {
            let here = self.arrivals.iter().filter(|it| it.pc == first.pc);
            let count: u32 = here.map(|it| it.lanes.count_ones()).sum();
            let all: u32 = self.lanes.iter().map(|lanes| lanes.count_ones()).sum();
            for _ in 0..count {
                let particulars = || Particulars {
                    detail: format!("{count} of the block's {all} threads came to this barrier"),
                    object: None,
                };
                (block.reporter).report(
                    Kind::DivergentBarrier,
                    deed(&first),
                    Some(other),
                    particulars,
                );
            }
        }
        self.arrivals.clear();
        let is_unordered = std::mem::take(&mut self.is_unordered);
        let ordered = DOMAINS.into_iter().filter(|&it| !is_unordered[it as usize]);
        block.order.meet_block(ordered);
    }

    pub fn arrive_at_sync(&mut self, turn: &Turn, block: &mut Block<'_, '_>) {
        self.guests.resize(
            self.lanes.iter().filter(|&&it| it != 0).count() * LANES,
            None,
        );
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
    fn leave_sync(&mut self, warp: usize, released: u32, block: &mut Block<'_, '_>) {
        let guests = &self.guests[warp * LANES..][..LANES];
        let guest = |lane: usize| guests[lane].as_ref().expect("the lane has arrived");
        let mask = guest(released.trailing_zeros() as usize).mask;
        let alike = members(released).filter(|&lane| guest(lane).mask == mask);
        let group = alike.fold(0, |group, lane| group | 1 << lane);
        self.at_sync[warp] &= !group;

        let missing = mask & self.lanes[warp] & !group;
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

/// The deed of a thread that has ended, which has no line.
fn ended_thread(thread: usize) -> Deed {
    Deed::new(Action::Exit, u32::MAX, thread)
}
