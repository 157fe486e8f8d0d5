// SPDX-License-Identifier: MIT

//! Register allocation: first fit over live spans, with spills to local memory.

use std::collections::BTreeMap;
use std::ops::Range;

use vnpu_hw::isa::{Opcode, MAX_REGISTERS};

use crate::flow::{self, Life};
use crate::ir::Program;
use crate::spill::Area;

/// The least limit that is sure to work: one op's operands, what finds the spills, and room for gaps.
pub const MIN_REGISTERS: u32 = 16;

/// Gives each variable a register below `limit`, and returns them by variable.
pub fn allocate(program: &mut Program, limit: u32) -> Vec<u16> {
    let limit = limit.clamp(MIN_REGISTERS, MAX_REGISTERS) as usize;
    // What spilling adds is short-lived or indispensable, and is never spilled itself.
    let spillable = program.groups.len();
    let mut area = None;
    loop {
        let lives = flow::lives(program);
        let mut groups = program.groups.clone();
        groups.dedup();
        let spans = |group: &Range<usize>| lives[group.clone()].iter().flat_map(|life| &life.spans);
        groups.retain(|group| spans(group).next().is_some());

        // Going by the start of each life packs best. If that fails, the busiest choose first.
        groups.sort_by_cached_key(|group| spans(group).map(|span| span.0).min());
        if let Ok(registers) = assign(program, &lives, &groups, limit) {
            return registers;
        }
        groups.sort_by_cached_key(|group| {
            let length: usize = spans(group).map(|span| span.1 - span.0 + 1).sum();
            let weight: f32 = lives[group.clone()].iter().map(|life| life.weight).sum();
            (group.start < spillable, (length as f32 / weight).to_bits())
        });
        match assign(program, &lives, &groups, limit) {
            Ok(registers) => return registers,
            Err(left_over) => {
                assert!(left_over.iter().all(|group| group.start < spillable));
                area.get_or_insert_with(|| Area::new(program))
                    .spill(program, left_over);
            }
        }
    }
}

/// Places the groups in the order given, or returns those that found no room.
fn assign(
    program: &Program,
    lives: &[Life],
    groups: &[Range<usize>],
    limit: usize,
) -> Result<Vec<u16>, Vec<Range<usize>>> {
    // A copy between variables that share a register costs nothing.
    let mut partners = vec![Vec::new(); lives.len()];
    for op in program.ops().filter(|op| op.opcode == Opcode::Mov) {
        if let (Some(to), Some(from)) = (op.writes().next(), op.reads().next()) {
            partners[to].push(from);
            partners[from].push(to);
        }
    }

    let mut busy = vec![BTreeMap::new(); limit];
    let mut registers: Vec<Option<usize>> = vec![None; lives.len()];
    let mut left_over = Vec::new();
    for group in groups {
        let words = || {
            group
                .clone()
                .enumerate()
                .filter(|&(_, word)| !lives[word].spans.is_empty())
        };
        let is_free = |busy: &BTreeMap<usize, usize>, &(start, end): &(usize, usize)| {
            busy.range(..=end)
                .next_back()
                .is_none_or(|(_, &until)| until < start)
        };
        let fits = |base: &usize| {
            words().all(|(index, word)| {
                let spans = &lives[word].spans;
                busy.get(base + index)
                    .is_some_and(|busy| spans.iter().all(|s| is_free(busy, s)))
            })
        };
        let placed = &registers;
        let wishes = words().flat_map(|(index, word)| {
            partners[word]
                .iter()
                .filter_map(move |&other| placed[other]?.checked_sub(index))
        });
        let Some(base) = wishes.chain(0..limit).find(fits) else {
            left_over.push(group.clone());
            continue;
        };
        for (index, word) in words() {
            busy[base + index].extend(lives[word].spans.iter().copied());
            registers[word] = Some(base + index);
        }
    }
    if !left_over.is_empty() {
        return Err(left_over);
    }
    Ok(registers
        .into_iter()
        .map(|register| register.unwrap_or(0) as u16)
        .collect())
}
