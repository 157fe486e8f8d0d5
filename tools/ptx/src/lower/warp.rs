// SPDX-License-Identifier: MIT

//! Lowers what threads do together: barriers, shuffles and votes.

use vnpu_hw::isa::{Compare, Exchange, Opcode, Shuffle, ThreadWord, BARRIERS};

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
        let (d, number, vote) = match (reduction, operands) {
            (None, [number]) => (None, number, 0.into()),
            (Some(_), [d, number, vote]) => (Some(d), number, self.read(vote, Type::PREDICATE)?),
            _ => return Err("a barrier for part of a block is not supported".into()),
        };
        let number = number
            .literal(Type::U32)
            .filter(|&number| number < BARRIERS.into());
        let number = number.ok_or(format!(
            "a barrier's number must be a constant below {BARRIERS}"
        ))?;
        // All vote true if none votes false.
        let vote = if reduction == Some("and") {
            self.not(vote)
        } else {
            vote
        };
        self.effect(Opcode::Barrier, number as u8, &[vote]);
        let Some(d) = d else {
            return Ok(());
        };
        let votes = self.modified(Opcode::Thread, ThreadWord::Votes as u8, &[]);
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
