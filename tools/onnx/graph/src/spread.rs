// SPDX-License-Identifier: MIT

//! Spreads commands over several engines. Each takes a part of every long command, and they meet
//! between commands through counters in memory, which costs far less than a job for each part.

use vnpu_hw::command::{elements, packed_size, Command, WaitValue, WriteValue, PANEL};

use crate::program::Tagged;

/// The least [`Command::cost`] that is worth a meeting of the engines.
const WORTH_SHARING: u64 = 100_000;
/// Bytes from one engine's counter to the next: a cache line.
pub const COUNTER_STRIDE: usize = 64;

/// Halves a product between two panels of its weights, if it has more columns than rows. Each
/// engine then reads only half of the weights.
fn halve_columns(command: &Command) -> Option<(Command, Command)> {
    let mut halves = [*command; 2];
    for (index, half) in halves.iter_mut().enumerate() {
        let (k, shape, product) = match half {
            Command::MatMul(c) => (c.k, &mut c.shape, &mut c.product),
            Command::Conv(c) => (c.k() as u32, &mut c.shape, &mut c.product),
            _ => return None,
        };
        let first = shape[5].div_ceil(PANEL) / 2 * PANEL;
        if !product.packed || first == 0 || elements(&shape[..5]) >= shape[5].into() {
            return None;
        }
        if index == 0 {
            shape[5] = first;
            continue;
        }
        shape[5] -= first;
        product.b.address += packed_size(product.b.ty, k, first);
        let p = product;
        for operand in [
            &mut p.dst,
            &mut p.b_zero,
            &mut p.scale,
            &mut p.bias,
            &mut p.residual,
        ] {
            operand.advance(5, first);
        }
    }
    Some(halves.into())
}

/// Cuts `command` into at most `count` parts that may run in any order.
fn parts(command: &Command, count: usize) -> Vec<Command> {
    // The updates of a scatter may meet at one element, so their order matters.
    let worthwhile =
        count > 1 && command.cost() >= WORTH_SHARING && !matches!(command, Command::Scatter(_));
    match worthwhile
        .then(|| halve_columns(command).or_else(|| command.split()))
        .flatten()
    {
        Some((first, second)) => {
            [parts(&first, count.div_ceil(2)), parts(&second, count / 2)].concat()
        }
        None => vec![*command],
    }
}

/// The commands for each of `engines` engines. The counters start at `counters`, and must be 0 when
/// a run starts. If no command is worth sharing, only the first engine gets any.
pub fn spread(commands: &[Tagged], engines: usize, counters: u64) -> Vec<Vec<Tagged>> {
    let counter = |engine: usize| counters + (engine * COUNTER_STRIDE) as u64;
    let mut lists = vec![Vec::new(); engines];
    let (mut value, mut was_shared) = (0, false);
    for (index, &(ref command, node)) in commands.iter().enumerate() {
        let parts = parts(command, engines);
        let is_shared = parts.len() > 1;
        if index > 0 && (is_shared || was_shared) {
            value += 1;
            for (engine, list) in lists.iter_mut().enumerate() {
                let address = counter(engine);
                list.push((WriteValue { address, value }.into(), node));
                let others = (0..engines).filter(|&other| other != engine).map(counter);
                list.extend(others.map(|address| (WaitValue { address, value }.into(), node)));
            }
        }
        lists
            .iter_mut()
            .zip(parts)
            .for_each(|(list, part)| list.push((part, node)));
        was_shared = is_shared;
    }
    lists.retain(|list| !list.is_empty());
    lists
}
