// SPDX-License-Identifier: MIT

//! Happens-before: which earlier accesses the language's rules order before a thread's next one.
//!
//! One clock counts the launch's synchronising steps, and each access is stamped with it. Barriers
//! of a whole block and `__syncwarp` are frequent, so they have tables of the time up to which
//! others' accesses are ordered. All else, which is fences with atomics and barriers for part of a
//! block, is a graph of [`Knowledge`]. Unlike a vector clock, that takes constant time to hand on,
//! however many threads have been through a lock. It is searched only when two accesses conflict.

use std::collections::{BinaryHeap, HashMap, HashSet};

use vnpu_hw::isa::LANES;
use vnpu_hw::warp::members;
use vnpu_ptx::notes::Scope;

use crate::history::Stamp;

/// The most nodes that one search may visit. Beyond that, the accesses are taken as ordered.
const SEARCH_BUDGET: usize = 4096;
/// How many searches are kept, to be taken up again.
const SEARCHES: usize = 64;

/// The two kinds of memory that threads share. OpenCL's barriers can order just one of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Domain {
    Global,
    Shared,
}

pub const DOMAINS: [Domain; 2] = [Domain::Global, Domain::Shared];

/// A set of accesses that are known to be over: a node of the graph, with all that it leads to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Knowledge(u32);

/// Whose accesses a fact is about. Threads are numbered through the launch, from 1.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Subject {
    Thread(u32),
    /// Only the atomic accesses of a thread.
    Atomics(u32),
    Block(u32, Domain),
}

#[derive(Clone, Copy)]
enum Node {
    /// The subject's accesses before this time.
    Fact(Subject, u32),
    Union([Knowledge; 2]),
}

/// What has been found so far of all that one node leads to.
#[derive(Default)]
struct Search {
    facts: HashMap<Subject, u32>,
    /// Newest first, since only a node that is newer than an access can know of it.
    frontier: BinaryHeap<Knowledge>,
    seen: HashSet<Knowledge>,
}

/// A thread's part in the graph. The arrays are indexed by [`Scope`].
#[derive(Clone, Copy, Default)]
struct Thread {
    known: Knowledge,
    /// What its atomic reads have seen, which a fence makes known.
    observed: [Knowledge; 2],
    /// What it knew at its last fence, which its atomic writes hand on.
    fenced: [Knowledge; 2],
    /// The release that it observed last, so that a spin adds no nodes.
    latest: [Knowledge; 2],
}

pub struct Order {
    now: u32,
    threads: Vec<Thread>,
    /// The number of the running block's first thread.
    first: u32,
    /// By [`Domain`], the time before which all the block's accesses are ordered.
    barrier: [u32; 2],
    /// The time of the last barrier, whatever it ordered.
    latest_barrier: u32,
    /// For each thread, the same for each lane of its warp. Empty until the first `__syncwarp`.
    lanes: Vec<[u32; LANES]>,
    /// What all the block's threads have in common since its last barrier.
    block: Thread,
    /// Each node, and the time when it was made. The first stands for no knowledge.
    nodes: Vec<(Node, u32)>,
    /// By [`Scope`] and address, what has been released there. A block's scope ends with it.
    released: [HashMap<u64, Knowledge>; 2],
    searches: HashMap<Knowledge, Search>,
}

/// `scope` and those within it, as indices.
fn within(scope: Scope) -> std::ops::RangeInclusive<usize> {
    0..=scope as usize
}

impl Order {
    pub fn new(threads: usize) -> Self {
        Self {
            now: 0,
            threads: vec![Thread::default(); threads],
            first: 1,
            barrier: [0; 2],
            latest_barrier: 0,
            lanes: Vec::new(),
            block: Thread::default(),
            nodes: vec![(Node::Union(Default::default()), 0)],
            released: Default::default(),
            searches: HashMap::new(),
        }
    }

    /// Starts the block with this number in the grid.
    pub fn start_block(&mut self, number: u64) {
        let threads = self.threads.len() as u32;
        self.first = (number as u32).wrapping_mul(threads).wrapping_add(1);
        self.barrier = [self.tick(); 2];
        self.threads.fill(Thread::default());
        self.block = Thread::default();
        self.released[Scope::Block as usize].clear();
    }

    #[inline]
    pub fn now(&self) -> u32 {
        self.now
    }

    /// The number in the launch of a thread of the running block.
    #[inline]
    pub fn number(&self, thread: usize) -> u32 {
        self.first.wrapping_add(thread as u32)
    }

    /// The place in the running block of the thread with this number, if it is there.
    #[inline]
    pub fn in_block(&self, number: u32) -> Option<usize> {
        Some(number.wrapping_sub(self.first) as usize).filter(|&it| it < self.threads.len())
    }

    /// Whether an access at `time` by thread `number` came before a barrier of the running block.
    pub fn is_before_a_barrier(&self, number: u32, time: u32) -> bool {
        self.in_block(number).is_some() && time < self.latest_barrier
    }

    fn tick(&mut self) -> u32 {
        self.now = self.now.saturating_add(1);
        self.now
    }

    fn node(&mut self, node: Node) -> Knowledge {
        self.nodes.push((node, self.now));
        Knowledge(self.nodes.len() as u32 - 1)
    }

    pub fn union(&mut self, a: Knowledge, b: Knowledge) -> Knowledge {
        match (a, b) {
            (Knowledge(0), only) | (only, Knowledge(0)) => only,
            _ if a == b => a,
            _ => self.node(Node::Union([a, b])),
        }
    }

    /// All that is ordered before what `thread` does next, its own accesses included.
    fn snapshot(&mut self, thread: usize) -> Knowledge {
        let block = self.first.wrapping_sub(1) / self.threads.len() as u32;
        let mut facts = vec![(Subject::Thread(self.number(thread)), self.tick())];
        facts.extend(DOMAINS.map(|it| (Subject::Block(block, it), self.barrier[it as usize])));
        let oldest = self.barrier[0].min(self.barrier[1]);
        let lanes = self.lanes.get(thread).into_iter().flatten();
        let synced = (thread / LANES * LANES..)
            .zip(lanes)
            .filter(|it| *it.1 > oldest);
        facts.extend(synced.map(|(other, &time)| (Subject::Thread(self.number(other)), time)));

        let known = self.union(self.threads[thread].known, self.block.known);
        facts.into_iter().fold(known, |known, (subject, time)| {
            let fact = self.node(Node::Fact(subject, time));
            self.union(known, fact)
        })
    }

    /// The same for several threads together.
    pub fn snapshot_all(&mut self, threads: impl Iterator<Item = usize>) -> Knowledge {
        threads.fold(Knowledge(0), |known, thread| {
            self.acquire(thread, Scope::Device);
            let own = self.snapshot(thread);
            self.union(known, own)
        })
    }

    /// Replaces what `thread` knows with `knowledge`, which includes it.
    pub fn know(&mut self, thread: usize, knowledge: Knowledge) {
        self.threads[thread].known = knowledge;
    }

    fn learn(&mut self, thread: usize, knowledge: Knowledge) {
        self.threads[thread].known = self.union(self.threads[thread].known, knowledge);
    }

    /// Orders what `thread` has observed before its later accesses.
    pub fn acquire(&mut self, thread: usize, scope: Scope) {
        for scope in within(scope) {
            let observed = std::mem::take(&mut self.threads[thread].observed[scope]);
            self.learn(thread, observed);
        }
    }

    /// Lets the later atomic writes of `thread` vouch for its accesses so far.
    pub fn release(&mut self, thread: usize, scope: Scope) {
        let snapshot = self.snapshot(thread);
        self.threads[thread].fenced[within(scope)].fill(snapshot);
    }

    pub fn has_fenced(&self, thread: usize) -> bool {
        let scope = Scope::Block as usize;
        self.threads[thread].fenced[scope].max(self.block.fenced[scope]) != Knowledge(0)
    }

    /// Follows an atomic read of `address`.
    pub fn observe(&mut self, thread: usize, address: u64, scope: Scope) {
        for scope in within(scope) {
            let own = self.threads[thread];
            let released = self.released[scope].get(&address).copied();
            if let Some(released) = released.filter(|&it| it != own.latest[scope]) {
                self.threads[thread].observed[scope] = self.union(own.observed[scope], released);
                self.threads[thread].latest[scope] = released;
            }
        }
    }

    /// Follows an atomic write to `address`.
    pub fn publish(&mut self, thread: usize, address: u64, scope: Scope) {
        for scope in within(scope) {
            let fenced = self.union(self.threads[thread].fenced[scope], self.block.fenced[scope]);
            if fenced != Knowledge(0) {
                // The write comes after the fence, but whoever observes it is after it too.
                let (subject, time) = (Subject::Atomics(self.number(thread)), self.tick());
                let itself = self.node(Node::Fact(subject, time));
                let fenced = self.union(fenced, itself);
                let before = self.released[scope].get(&address).copied();
                let released = self.union(before.unwrap_or_default(), fenced);
                self.released[scope].insert(address, released);
            }
        }
    }

    /// What two threads know together. Meeting serves as the fence after an atomic read, as CUDA
    /// programs expect, and lets one thread's atomic write vouch for another's fence.
    fn pool(&mut self, a: Thread, b: Thread) -> Thread {
        let learnt = [b.known, b.observed[0], b.observed[1]].into_iter();
        Thread {
            known: learnt.fold(a.known, |known, more| self.union(known, more)),
            fenced: [0, 1].map(|scope| self.union(a.fenced[scope], b.fenced[scope])),
            ..Thread::default()
        }
    }

    /// Follows a barrier of the whole block, which orders the accesses to `domains`.
    pub fn meet_block(&mut self, domains: impl Iterator<Item = Domain>) {
        let now = self.tick();
        self.latest_barrier = now;
        domains.for_each(|domain| self.barrier[domain as usize] = now);
        if self.nodes.len() > 1 {
            for thread in 0..self.threads.len() {
                let own = std::mem::take(&mut self.threads[thread]);
                self.block = self.pool(self.block, own);
            }
        }
    }

    /// Follows a `__syncwarp` of `lanes`.
    pub fn meet_warp(&mut self, warp: usize, lanes: u32) {
        let threads = || members(lanes).map(|lane| warp * LANES + lane);
        self.lanes.resize(self.threads.len(), [0; LANES]);
        let (mut times, mut pooled, now) = ([0; LANES], Thread::default(), self.tick());
        for thread in threads() {
            times = std::array::from_fn(|lane| times[lane].max(self.lanes[thread][lane]));
            pooled = self.pool(pooled, self.threads[thread]);
        }
        members(lanes).for_each(|lane| times[lane] = now);
        threads().for_each(|thread| (self.lanes[thread], self.threads[thread]) = (times, pooled));
    }

    /// Whether the access `old` is ordered before the next of `thread`.
    pub fn orders(&mut self, old: Stamp, thread: usize, domain: Domain) -> bool {
        let own = self.threads[thread].known;
        self.orders_plainly(old.thread, old.time, thread, domain)
            || [self.block.known, own]
                .into_iter()
                .any(|root| root != Knowledge(0) && self.search(root, old, domain))
    }

    /// [`Order::orders`], as far as it can be told without the graph.
    #[inline]
    pub fn orders_plainly(&self, number: u32, time: u32, thread: usize, domain: Domain) -> bool {
        self.in_block(number).is_some_and(|other| {
            let synced = |times: &[u32; LANES]| time < times[other % LANES];
            other == thread
                || time < self.barrier[domain as usize]
                || other / LANES == thread / LANES && self.lanes.get(thread).is_some_and(synced)
        })
    }

    fn search(&mut self, root: Knowledge, old: Stamp, domain: Domain) -> bool {
        let (number, time) = (old.thread, old.time);
        if self.searches.len() > SEARCHES {
            self.searches.clear();
        }
        let search = self.searches.entry(root).or_default();
        if search.seen.insert(root) {
            search.frontier.push(root);
        }
        let block = number.wrapping_sub(1) / self.threads.len() as u32;
        let subjects = [
            Subject::Thread(number),
            Subject::Block(block, domain),
            Subject::Atomics(number),
        ];
        let subjects = &subjects[..2 + usize::from(old.is(Stamp::ATOMIC))];
        let covers = |it: &Subject| search.facts.get(it).is_some_and(|&until| time < until);
        if subjects.iter().any(covers) {
            return true;
        }
        for _ in 0..SEARCH_BUDGET {
            let next = search.frontier.peek().map(|it| self.nodes[it.0 as usize]);
            let Some((node, _)) = next.filter(|&(_, made)| time < made) else {
                return false;
            };
            search.frontier.pop();
            match node {
                Node::Union(parts) => {
                    let unseen = parts.into_iter().filter(|&it| search.seen.insert(it));
                    search.frontier.extend(unseen);
                }
                Node::Fact(subject, until) => {
                    let known = search.facts.entry(subject).or_default();
                    *known = until.max(*known);
                    if time < until && subjects.contains(&subject) {
                        return true;
                    }
                }
            }
        }
        true
    }
}
