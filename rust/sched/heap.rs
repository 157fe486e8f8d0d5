// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A heap of clients or of contexts, whose head is the one that has used the least engine time.
//!
//! It is a pairing heap, linked by index through its members' own records, so it needs no storage
//! and no recursion. Adding a member takes constant time, and removing one logarithmic time,
//! amortised.

use crate::DEFAULT_QUANTUM;

/// The index of no record. No table is this long, so looking it up finds nothing.
pub(crate) const NIL: u32 = u32::MAX;

/// Usage is compared in *rounds* of this length, about 0.13 ms, and a tie goes to the member that
/// was served last. So a context with tiny jobs runs several in a row without touching the heap,
/// and their cost does not grow with the number of members.
pub(crate) const ROUND: u64 = 1 << 17;

/// The engine time over which a heap averages the length of a turn, about 8 ms.
const WINDOW: u64 = 1 << 23;

/// The most credit, in turns, that a member has when it comes back from being idle.
const CREDIT_TURNS: u64 = 4;

/// What a heap keeps in each member.
#[derive(Clone, Copy)]
pub(crate) struct Node {
    /// The engine time used, as a virtual time that is comparable only within one heap. It is zero
    /// until the member first joins. While the member is in the heap, its round must not change.
    pub(crate) usage: u64,
    child: u32,
    next: u32,
    /// The sibling before this one, or the parent of a first child.
    prev: u32,
}

impl Node {
    #[inline]
    pub(crate) fn round(&self) -> u64 {
        self.usage / ROUND
    }
}

impl Default for Node {
    fn default() -> Self {
        Self {
            usage: 0,
            child: NIL,
            next: NIL,
            prev: NIL,
        }
    }
}

/// The records that a heap is linked through.
pub(crate) trait Nodes {
    fn node(&mut self, id: u32) -> Option<&mut Node>;
}

#[derive(Clone, Copy)]
pub(crate) struct Heap {
    root: u32,
    /// The usage of the members that are being served, like `min_vruntime` in CFS. It only grows,
    /// and members join near it, so that none can save up engine time by staying idle.
    floor: u64,
    /// The length of a *turn*: how long members have lately run at a time. The average is weighted
    /// by engine time, so a few long turns count for as much as the many short ones that fit in
    /// them.
    turn: u64,
}

impl Default for Heap {
    fn default() -> Self {
        Self {
            root: NIL,
            floor: 0,
            turn: 0,
        }
    }
}

impl Heap {
    /// The member with the least usage, or [`NIL`].
    #[inline]
    pub(crate) fn head(&self) -> u32 {
        self.root
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.root == NIL
    }

    #[inline]
    pub(crate) fn floor(&self) -> u64 {
        self.floor
    }

    /// Raises the floor to `usage`, but not above the usage of any member that is still waiting.
    #[inline]
    pub(crate) fn advance(&mut self, nodes: &mut (impl Nodes + ?Sized), usage: u64) {
        if usage <= self.floor {
            return;
        }
        let least = nodes.node(self.root).map_or(usage, |head| head.usage);
        self.floor = self.floor.max(usage.min(least));
    }

    /// Updates the average turn. A member has run for `fresh` since the last call, in a turn that
    /// has now lasted `length`.
    #[inline]
    pub(crate) fn observe(&mut self, fresh: u64, length: u64) {
        let weight = fresh.min(WINDOW);
        let old = self.turn.saturating_mul(WINDOW.saturating_sub(weight));
        self.turn = old.saturating_add(length.saturating_mul(weight)) / WINDOW;
    }

    /// Adds a member that starts to wait. Usage above the floor is *debt*, which it keeps in full.
    /// Usage below the floor is *credit*, which is cut to a few turns.
    ///
    /// A new member starts one turn in debt, since a stream of new members could otherwise keep the
    /// floor from rising, and starve the others. Debt and credit are measured in turns because any
    /// fixed time is thousands of jobs if they are short enough, and a member in debt would wait
    /// while each of the others ran that many. The debt is capped by the default quantum too,
    /// because a long quantum may be shortened before the debt is paid.
    pub(crate) fn join(&mut self, nodes: &mut (impl Nodes + ?Sized), id: u32, quantum: u64) {
        if let Some(node) = nodes.node(id) {
            let turn = self.turn.max(ROUND);
            let debt = turn.min(quantum.min(DEFAULT_QUANTUM) / 4);
            let credit = turn.saturating_mul(CREDIT_TURNS).min(quantum);
            node.usage = match node.usage {
                0 => self.floor.saturating_add(debt),
                usage => usage.max(self.floor.saturating_sub(credit)),
            };
        }
        self.insert(nodes, id);
    }

    /// Adds a member with the usage that it has.
    #[inline]
    pub(crate) fn insert(&mut self, nodes: &mut (impl Nodes + ?Sized), id: u32) {
        self.root = meld(nodes, self.root, id);
    }

    /// Takes out a member, which must be in this heap.
    pub(crate) fn remove(&mut self, nodes: &mut (impl Nodes + ?Sized), id: u32) {
        let Some(node) = nodes.node(id) else { return };
        let Node {
            child, next, prev, ..
        } = *node;
        node.child = NIL;
        let orphans = meld_siblings(nodes, child);
        if id == self.root {
            self.root = orphans;
            return;
        }
        match nodes.node(prev) {
            Some(parent) if parent.child == id => parent.child = next,
            Some(sibling) => sibling.next = next,
            None => {}
        }
        if let Some(sibling) = nodes.node(next) {
            sibling.prev = prev;
        }
        self.root = meld(nodes, self.root, orphans);
    }
}

/// Makes one heap of two, and returns its root: `b` in a tie. A root's sibling links mean nothing.
#[inline]
fn meld(nodes: &mut (impl Nodes + ?Sized), a: u32, b: u32) -> u32 {
    let Some(&mut node_a) = nodes.node(a) else {
        return b;
    };
    let Some(&mut node_b) = nodes.node(b) else {
        return a;
    };
    let (parent, child, sibling) = if node_b.round() <= node_a.round() {
        (b, a, node_b.child)
    } else {
        (a, b, node_a.child)
    };
    if let Some(node) = nodes.node(parent) {
        node.child = child;
    }
    if let Some(node) = nodes.node(child) {
        node.prev = parent;
        node.next = sibling;
    }
    if let Some(node) = nodes.node(sibling) {
        node.prev = child;
    }
    parent
}

/// Makes one heap of a list of siblings: in pairs from the front, then the pairs from the back.
#[inline]
fn meld_siblings(nodes: &mut (impl Nodes + ?Sized), mut first: u32) -> u32 {
    let mut pairs = NIL;
    while let Some(&mut Node { next: second, .. }) = nodes.node(first) {
        let rest = nodes.node(second).map_or(NIL, |node| node.next);
        let pair = meld(nodes, first, second);
        if let Some(node) = nodes.node(pair) {
            node.next = pairs;
        }
        pairs = pair;
        first = rest;
    }
    let mut root = NIL;
    while let Some(&mut Node { next, .. }) = nodes.node(pairs) {
        root = meld(nodes, pairs, root);
        pairs = next;
    }
    root
}
