// SPDX-License-Identifier: MIT

//! Lowers what threads do together: barriers, shuffles, votes, matches and reductions.

use vnpu_hw::isa::{Arrival, Compare, Exchange, Opcode, Shuffle, ThreadWord, BARRIERS};

use super::memory::integer_update;
use super::{unsupported, Lowered, Lowering, Modifiers};
use crate::ir::{Value, Words};
use crate::syntax::{Kind, Operand, Type};

impl<'a> Lowering<'a> {
    /// Splits off the last operand of a `.sync` instruction: the mask of the lanes that take part.
    fn members(
        &mut self,
        modifiers: &mut Modifiers<'a>,
        operands: &'a [Operand<'a>],
    ) -> Lowered<(&'a [Operand<'a>], Option<Words>)> {
        match operands {
            [rest @ .., lanes] if modifiers.take("sync") => {
                Ok((rest, Some(self.read(lanes, Type::U32)?)))
            }
            _ => Ok((operands, None)),
        }
    }

    /// The mask of those of `lanes` in which `vote` is true. With `None`, the active lanes vote.
    fn ballot(&mut self, lanes: Option<Words>, vote: Words) -> Words {
        match lanes {
            Some(lanes) => {
                self.modified(Opcode::WarpSync, Exchange::Ballot.encode(), &[lanes, vote])
            }
            None => self.op(Opcode::Ballot, &[vote]),
        }
    }

    /// Arrives at a barrier for `threads`, or for the whole block. Returns the count of true votes.
    /// The chip's two kinds of barrier know nothing of each other, so a kernel keeps to one.
    fn meet(
        &mut self,
        arrival: Arrival,
        vote: Words,
        number: Words,
        threads: Option<Words>,
    ) -> Words {
        if let Some(number) = number.bits().filter(|_| !self.plan.counts_barriers) {
            self.effect(Opcode::Barrier, number as u8, &[vote]);
            return self.thread(ThreadWord::Votes);
        }
        let threads = threads.unwrap_or_else(|| {
            let threads = self.block_threads();
            let padded = self.add(threads, 31.into());
            self.mask(padded, !31)
        });
        let vote = if arrival == Arrival::Sync {
            vote
        } else {
            Words::NONE
        };
        self.modified(Opcode::BarrierOf, arrival as u8, &[vote, number, threads])
    }

    pub fn barrier(
        &mut self,
        modifiers: &mut Modifiers<'a>,
        operands: &'a [Operand<'a>],
    ) -> Lowered {
        if modifiers.take("warp") {
            let ([], Some(lanes)) = self.members(modifiers, operands)? else {
                return unsupported();
            };
            self.effect(Opcode::WarpSync, Exchange::Nothing.encode(), &[lanes]);
            return Ok(());
        }
        modifiers.ignore(&["sync", "aligned", "cta", "red", "u32", "pred"]);
        let reduction = modifiers.one_of(&["popc", "and", "or"]);
        let arrival = if modifiers.take("arrive") {
            Arrival::Arrive
        } else {
            Arrival::Sync
        };
        let (d, rest, vote) = match (reduction, arrival, operands) {
            (None, ..) => (None, operands, 0.into()),
            (Some(_), Arrival::Sync, [d, rest @ .., vote]) => {
                (Some(d), rest, self.read(vote, Type::PREDICATE)?)
            }
            _ => return unsupported(),
        };
        let (number, threads) = match rest {
            [number] if arrival == Arrival::Sync => (self.read(number, Type::U32)?, None),
            [number, threads] => (
                self.read(number, Type::U32)?,
                Some(self.read(threads, Type::U32)?),
            ),
            _ => return Err("wrong number of operands".into()),
        };
        if number
            .bits()
            .is_some_and(|number| number >= BARRIERS.into())
        {
            return Err(format!("a barrier's number must be below {BARRIERS}"));
        } else if threads
            .and_then(Words::bits)
            .is_some_and(|it| it == 0 || it % 32 != 0)
        {
            return Err("a barrier's count of threads must be a multiple of 32".into());
        }
        // All vote true if none votes false.
        let vote = if reduction == Some("and") {
            self.not(vote)
        } else {
            vote
        };
        let votes = self.meet(arrival, vote, number, threads);
        let Some(d) = d else {
            return Ok(());
        };
        let result = match reduction {
            Some("and") => self.compare(Compare::EQ, Kind::Bits, votes, 0.into()),
            Some("or") => self.compare(Compare::NE, Kind::Bits, votes, 0.into()),
            _ => votes,
        };
        self.write(d, result)
    }

    pub fn shuffle(
        &mut self,
        modifiers: &mut Modifiers<'a>,
        operands: &'a [Operand<'a>],
    ) -> Lowered {
        modifiers.ignore(&["b32"]);
        let mode = modifiers.take_with(|name| {
            (0..4)
                .filter_map(Shuffle::decode)
                .find(|mode| mode.name() == name)
        });
        let (Some(mode), ([d, sources @ ..], lanes)) = (mode, self.members(modifiers, operands)?)
        else {
            return unsupported();
        };
        let sources = self.sources(sources, [Type::new(Kind::Bits, 32); 3])?;
        let value = match lanes {
            Some(lanes) => {
                let [value, lane, bounds] = sources;
                let operands = [lanes, value, [lane[0], bounds[0]].into()];
                self.modified(
                    Opcode::WarpSync,
                    Exchange::Shuffle(mode).encode(),
                    &operands,
                )
            }
            None => self.modified(Opcode::Shuffle, mode as u8, &sources),
        };
        let Operand::Both(both) = d else {
            return self.write(d, value);
        };
        let in_bounds = self.modified(Opcode::ShuffleOk, mode as u8, &sources);
        self.write(&both[0], value)?;
        self.write(&both[1], in_bounds)
    }

    /// `match.any` and `match.all`.
    pub fn match_lanes(
        &mut self,
        modifiers: &mut Modifiers<'a>,
        operands: &'a [Operand<'a>],
    ) -> Lowered {
        let (ty, mode) = (modifiers.ty()?, modifiers.one_of(&["any", "all"]));
        let (Some(mode), ([d, source], Some(lanes))) = (mode, self.members(modifiers, operands)?)
        else {
            return unsupported();
        };
        let mut alike = Words::from(Value::TRUE);
        for &word in self.read(source, ty)?.iter() {
            let equal = self.modified(
                Opcode::WarpSync,
                Exchange::Match.encode(),
                &[lanes, word.into()],
            );
            alike = self.bitwise(Opcode::And, alike, equal);
        }
        if mode == "any" {
            return self.write(d, alike);
        }
        let present = self.ballot(Some(lanes), Value::TRUE.into());
        let all_match = self.compare(Compare::EQ, Kind::Bits, alike, present);
        let mask = self.bitwise(Opcode::And, present, all_match);
        let Operand::Both(both) = d else {
            return self.write(d, mask);
        };
        self.write(&both[0], mask)?;
        self.write(&both[1], all_match)
    }

    /// `redux`.
    pub fn reduce(
        &mut self,
        modifiers: &mut Modifiers<'a>,
        operands: &'a [Operand<'a>],
    ) -> Lowered {
        let ty = modifiers.ty()?;
        let exchange = modifiers
            .take_with(|name| integer_update(name, ty))
            .map(Exchange::Reduce);
        let modifier = exchange
            .map(Exchange::encode)
            .filter(|&it| Exchange::decode(it).is_some());
        match (modifier, self.members(modifiers, operands)?) {
            (Some(modifier), ([d, source], Some(lanes))) if ty.bits == 32 && !ty.is_real() => {
                let value = self.read(source, ty)?;
                let result = self.modified(Opcode::WarpSync, modifier, &[lanes, value]);
                self.write(d, result)
            }
            _ => unsupported(),
        }
    }

    /// `vote` and `activemask`.
    pub fn vote(
        &mut self,
        name: &str,
        modifiers: &mut Modifiers<'a>,
        operands: &'a [Operand<'a>],
    ) -> Lowered {
        modifiers.ignore(&["b32", "pred"]);
        let mode = modifiers.one_of(&["ballot", "any", "all", "uni"]);
        let (operands, lanes) = self.members(modifiers, operands)?;
        let (d, vote) = match (name, mode, operands) {
            ("activemask", None, [d]) => (d, Value::TRUE.into()),
            ("vote", Some(_), [d, vote]) => (d, self.read(vote, Type::PREDICATE)?),
            _ => return unsupported(),
        };
        let opposite = self.not(vote);
        let (relation, tally) = match mode {
            Some("any") => (Compare::NE, self.ballot(lanes, vote)),
            Some("all") => (Compare::EQ, self.ballot(lanes, opposite)),
            Some("uni") => {
                let [ayes, noes] = [vote, opposite].map(|vote| self.ballot(lanes, vote));
                (Compare::EQ, self.extreme(false, Kind::Unsigned, ayes, noes))
            }
            _ => {
                let ayes = self.ballot(lanes, vote);
                return self.write(d, ayes);
            }
        };
        let result = self.compare(relation, Kind::Bits, tally, 0.into());
        self.write(d, result)
    }
}
