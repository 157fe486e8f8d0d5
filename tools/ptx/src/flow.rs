// SPDX-License-Identifier: MIT

//! Control flow: the order of blocks, and where each variable is live.

use std::collections::HashSet;

use crate::ir::{Block, Program};

/// Lays the blocks out so that diverged lanes meet again as early as they can.
///
/// A warp always runs the lanes that are least far along in the code. So every block comes after
/// those that lead to it, a loop's exits come after all of the loop, and a loop has one backward
/// branch, at its end. Blocks that cannot be reached are dropped.
pub fn order_blocks(program: &mut Program) {
    skip_empty_blocks(&mut program.blocks);
    let mut order = Vec::new();
    let mut pending = components(0, |block| program.blocks[block].successors());
    while let Some(component) = pending.pop() {
        let head = component[0];
        order.push(head);
        let goes_back = |block: &Block| block.successors().any(|to| to == head);
        let back_edges = component
            .iter()
            .filter(|&&from| goes_back(&program.blocks[from]));
        let back_edges: Vec<usize> = back_edges.copied().collect();
        if component.len() == 1 {
            continue;
        }
        let within = HashSet::<usize>::from_iter(component);
        let mut body = components(head, |block| {
            program.blocks[block]
                .successors()
                .filter(|to| within.contains(to))
        });
        body.pop();
        if back_edges.len() > 1 || body[0] != back_edges {
            let latch = program.block();
            program.blocks[latch].next = Some(head);
            for from in back_edges {
                let targets = program.blocks[from].successors_mut();
                targets.filter(|to| **to == head).for_each(|to| *to = latch);
            }
            pending.push(vec![latch]);
        }
        pending.append(&mut body);
    }
    arrange(program, &order);
}

/// Puts the blocks in this order, and drops those that it leaves out.
pub fn arrange(program: &mut Program, order: &[usize]) {
    let mut place = vec![0; program.blocks.len()];
    for (new, &old) in order.iter().enumerate() {
        place[old] = new;
    }
    let blocks = order
        .iter()
        .map(|&old| std::mem::take(&mut program.blocks[old]));
    program.blocks = blocks.collect();
    for to in program.blocks.iter_mut().flat_map(Block::successors_mut) {
        *to = place[*to];
    }
}

fn skip_empty_blocks(blocks: &mut [Block]) {
    let skip = |blocks: &[Block], mut to: usize| {
        // The bound ends the walk in an empty endless loop.
        for _ in 0..16 {
            match blocks[to].next {
                Some(next) if blocks[to].ops.is_empty() => to = next,
                _ => break,
            }
        }
        to
    };
    for index in 0..blocks.len() {
        blocks[index].taken = blocks[index].taken.map(|to| skip(blocks, to));
        blocks[index].next = blocks[index].next.map(|to| skip(blocks, to));
    }
}

/// The strongly connected components of the graph that `root` reaches, ignoring edges back to
/// `root`. Each comes before those that lead to it, and starts with a node by which it is entered.
pub fn components<I: Iterator<Item = usize>>(
    root: usize,
    edges: impl Fn(usize) -> I,
) -> Vec<Vec<usize>> {
    // Gabow's path-based algorithm. `open` holds the nodes not yet in a component, and
    // `boundaries` the places in it where a component may start.
    let mut place = std::collections::HashMap::from([(root, Some(0))]);
    let (mut open, mut boundaries, mut found) = (vec![root], vec![0], Vec::new());
    let mut path = vec![(0, edges(root))];
    while let Some((at, successors)) = path.last_mut() {
        match successors.find(|to| *to != root) {
            Some(to) => match place.get(&to) {
                Some(None) => {}
                Some(&Some(earlier)) => {
                    boundaries.truncate(boundaries.partition_point(|&start| start <= earlier));
                }
                None => {
                    place.insert(to, Some(open.len()));
                    boundaries.push(open.len());
                    path.push((open.len(), edges(to)));
                    open.push(to);
                }
            },
            None => {
                if boundaries.last() == Some(at) {
                    boundaries.pop();
                    let component = open.split_off(*at);
                    place.extend(component.iter().map(|&block| (block, None)));
                    found.push(component);
                }
                path.pop();
            }
        }
    }
    found
}

/// Where one variable holds a value, as positions in the code. An op reads at an even position
/// and writes at the next, and position 0 is before the first op.
#[derive(Clone, Debug, Default)]
pub struct Life {
    /// First and last positions, in order and disjoint.
    pub spans: Vec<(usize, usize)>,
    pub writes: usize,
    /// How often it is read or written, with what is in a loop counted many times.
    pub weight: f32,
}

impl Life {
    /// Whether one op gives the variable its value, before every read on every path.
    pub fn is_assigned_once(&self) -> bool {
        self.writes == 1 && self.spans[0].0 != 0
    }
}

/// The life of each variable of a program whose blocks are in order.
pub fn lives(program: &Program) -> Vec<Life> {
    let blocks = &program.blocks;
    let mut predecessors = vec![Vec::new(); blocks.len()];
    let mut depth = vec![0; blocks.len()];
    for (from, block) in blocks.iter().enumerate() {
        for to in block.successors() {
            predecessors[to].push(from);
            (to..=from).for_each(|inside| depth[inside] += 1);
        }
    }

    let mut lives = vec![Life::default(); program.groups.len()];
    let mut reads = vec![Vec::new(); lives.len()];
    let mut writes = vec![Vec::new(); lives.len()];
    let mut starts = vec![0];
    for (index, block) in blocks.iter().enumerate() {
        let weight = 8f32.powi(depth[index].min(8));
        let mut position = starts[index] + 2;
        for op in &block.ops {
            op.reads()
                .for_each(|word| reads[word].push((index, position)));
            op.writes().for_each(|word| writes[word].push(position + 1));
            op.reads()
                .chain(op.writes())
                .for_each(|word| lives[word].weight += weight);
            position += 2;
        }
        starts.push(position);
    }

    // From each read, walk back along every path until a write.
    let mut live_out = vec![usize::MAX; blocks.len()];
    for (word, (mut pending, writes)) in reads.into_iter().zip(writes).enumerate() {
        let mut spans: Vec<_> = writes.iter().map(|&at| (at, at)).collect();
        while let Some((block, end)) = pending.pop() {
            match writes[..writes.partition_point(|&at| at <= end)].last() {
                Some(&write) if write > starts[block] => spans.push((write, end)),
                _ => {
                    spans.push((starts[block], end));
                    for &from in &predecessors[block] {
                        if std::mem::replace(&mut live_out[from], word) != word {
                            pending.push((from, starts[from + 1] - 1));
                        }
                    }
                }
            }
        }
        spans.sort_unstable();
        spans.dedup_by(|later, earlier| {
            let joins = later.0 <= earlier.1 + 1;
            if joins {
                earlier.1 = earlier.1.max(later.1);
            }
            joins
        });
        lives[word].spans = spans;
        lives[word].writes = writes.len();
    }
    lives
}

/// For each call of a shared function, in order, the variables that are needed after it.
pub fn live_across_calls(program: &Program) -> Vec<Vec<usize>> {
    let (mut calls, mut position) = (Vec::new(), 0);
    for block in &program.blocks {
        position += 2;
        for op in &block.ops {
            calls.extend(op.callee().map(|_| position));
            position += 2;
        }
    }
    let mut live = vec![Vec::new(); calls.len()];
    for (word, life) in lives(program).iter().enumerate() {
        for &(start, end) in &life.spans {
            let [first, last] = [start, end].map(|at| calls.partition_point(|&call| call < at));
            live[first..last].iter_mut().for_each(|it| it.push(word));
        }
    }
    live
}
