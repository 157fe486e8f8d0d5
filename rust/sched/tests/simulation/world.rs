// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A simulated driver and its clients around the real scheduler, and the rules that must hold
//! after every event.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, VecDeque},
    ops::RangeInclusive,
};

use fastrand::Rng;
use vnpu_sched::{
    Action, ClientId, ClientRecord, ContextId, ContextRecord, Outcome, Priority, Scheduler, Stops,
};

use crate::{
    chip::{Engine, Preempt},
    US,
};

/// From an entry leaving its slot to the driver hearing of it, on a fast machine.
pub const INTERRUPT: u64 = 60 * US;

/// What a program submits to one context.
#[derive(Clone)]
pub struct Load {
    pub priority: Priority,
    /// The engine time of a job.
    pub length: RangeInclusive<u64>,
    /// How many jobs it keeps queued.
    pub depth: usize,
    /// The time from a job's end to the submission of another.
    pub pause: RangeInclusive<u64>,
}

impl Load {
    /// A context that always has jobs of this length to run.
    pub fn busy(length: u64) -> Self {
        Self {
            priority: Priority::Normal,
            length: length..=length,
            depth: 4,
            pause: 0..=0,
        }
    }

    pub fn at(self, priority: Priority) -> Self {
        Self { priority, ..self }
    }
}

struct Job {
    submitted: u64,
    needs: u64,
}

pub struct Context {
    pub id: ContextId,
    pub client: ClientId,
    pub load: Load,
    jobs: VecDeque<Job>,
    /// Its jobs may not run, as when it waits for a page.
    pub held: bool,
    /// Engine time used.
    pub used: u64,
    /// From submission to end, for each finished job.
    pub latencies: Vec<u64>,
    /// How often a job was stopped after it had started.
    pub preemptions: u64,
}

impl Context {
    fn ready(&self) -> usize {
        if self.held {
            0
        } else {
            self.jobs.len()
        }
    }
}

/// The driver's record of an entry.
struct Entry {
    context: usize,
    stopping: bool,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Interrupt { engine: usize },
    Submit { context: usize },
}

pub struct World {
    pub scheduler: Scheduler<Vec<ClientRecord>, Vec<ContextRecord<usize>>>,
    pub now: u64,
    pub rng: Rng,
    pub events: u64,
    /// How long an interrupt takes. It is in no report, so a job costs more than its engine says.
    pub interrupt: u64,
    pub contexts: Vec<Context>,
    /// The contexts that have not been removed.
    pub open: Vec<usize>,
    preempt: Preempt,
    engines: Vec<Engine>,
    online: Vec<bool>,
    entries: Vec<VecDeque<Entry>>,
    /// When each engine's oldest entry became its oldest.
    first_since: Vec<u64>,
    agenda: BinaryHeap<Reverse<(u64, Event)>>,
    deadline: Option<u64>,
}

impl World {
    pub fn new(seed: u64, engines: usize, preempt: Preempt) -> Self {
        let stops = match preempt {
            Preempt::Tile => Stops::Prompt,
            _ => Stops::Slow,
        };
        Self {
            scheduler: Scheduler::new(engines, stops, Vec::new(), Vec::new()),
            now: 0,
            rng: Rng::with_seed(seed),
            events: 0,
            interrupt: INTERRUPT,
            contexts: Vec::new(),
            open: Vec::new(),
            preempt,
            engines: (0..engines).map(|_| Engine::new(preempt)).collect(),
            online: vec![true; engines],
            entries: (0..engines).map(|_| VecDeque::new()).collect(),
            first_since: vec![0; engines],
            agenda: BinaryHeap::new(),
            deadline: None,
        }
    }

    pub fn add_client(&mut self) -> ClientId {
        if let Some(length) = self.scheduler.clients_wanted() {
            self.scheduler.grow_clients(table(length));
        }
        self.scheduler.add_client().unwrap()
    }

    pub fn add_context(&mut self, client: ClientId, load: Load) -> usize {
        if let Some(length) = self.scheduler.contexts_wanted() {
            self.scheduler.grow_contexts(table(length));
        }
        let index = self.contexts.len();
        let id = self.scheduler.add_context(client, load.priority, index);
        let depth = load.depth;
        self.contexts.push(Context {
            id: id.unwrap(),
            client,
            load,
            jobs: VecDeque::new(),
            held: false,
            used: 0,
            latencies: Vec::new(),
            preemptions: 0,
        });
        self.open.push(index);
        for _ in 0..depth {
            self.submit(index);
        }
        self.poll();
        index
    }

    /// Adds a client with one context.
    pub fn start(&mut self, load: Load) -> usize {
        let client = self.add_client();
        self.add_context(client, load)
    }

    /// Removes a context, which is refused while it is in a slot.
    pub fn remove(&mut self, context: usize) -> bool {
        let removed = self.scheduler.remove_context(self.contexts[context].id);
        let expected = self.engine_of(context).is_none().then_some(context);
        assert_eq!(removed.ok(), expected);
        if removed.is_ok() {
            self.open.retain(|&other| other != context);
            self.contexts[context].load.depth = 0;
            self.poll();
        }
        removed.is_ok()
    }

    pub fn hold(&mut self, context: usize, held: bool) {
        self.contexts[context].held = held;
        self.report_ready(context);
        self.poll();
    }

    pub fn set_priority(&mut self, context: usize, priority: Priority) {
        let context = &mut self.contexts[context];
        context.load.priority = priority;
        self.scheduler.set_priority(self.now, context.id, priority);
        self.poll();
    }

    pub fn set_quantum(&mut self, quantum: u64) {
        self.scheduler.set_quantum(quantum);
        self.poll();
    }

    pub fn set_online(&mut self, engine: usize, online: bool) {
        self.online[engine] = online;
        self.scheduler.set_online(engine, online);
        self.poll();
    }

    pub fn reset(&mut self, engine: usize) {
        self.set_online(engine, false);
        self.engines[engine].reset(self.now);
        self.interrupt(engine);
        self.set_online(engine, true);
    }

    /// Whether every job that was submitted has finished.
    pub fn is_drained(&self) -> bool {
        let is_empty = |&context: &usize| self.contexts[context].jobs.is_empty();
        self.open.iter().all(is_empty)
    }

    /// Lets `time` pass.
    pub fn run(&mut self, time: u64) {
        let end = self.now + time;
        loop {
            let engines = self.engines.iter().enumerate();
            let leaves = engines.filter_map(|(index, engine)| Some((engine.leaves_at()?, index)));
            let leave = leaves.min();
            let event = self.agenda.peek().map(|Reverse((at, _))| *at);
            let times = [leave.map(|(at, _)| at), event, self.deadline];
            let Some(now) = times.into_iter().flatten().min().filter(|&at| at <= end) else {
                self.now = end;
                return;
            };
            self.now = now;
            self.events += 1;
            if let Some((_, engine)) = leave.filter(|&(at, _)| at == now) {
                // An interrupt that is on its way serves for this entry too.
                if self.engines[engine].reports.is_empty() {
                    let interrupt = Event::Interrupt { engine };
                    self.agenda.push(Reverse((now + self.interrupt, interrupt)));
                }
                self.engines[engine].leave(now);
                continue;
            }
            if event == Some(now) {
                match self.agenda.pop().unwrap().0 .1 {
                    Event::Interrupt { engine } => self.interrupt(engine),
                    Event::Submit { context } => self.submit(context),
                }
            }
            self.poll();
        }
    }

    fn submit(&mut self, index: usize) {
        let context = &mut self.contexts[index];
        if context.jobs.len() < context.load.depth {
            context.jobs.push_back(Job {
                submitted: self.now,
                needs: self.rng.u64(context.load.length.clone()),
            });
            self.report_ready(index);
        }
    }

    fn report_ready(&mut self, context: usize) {
        let context = &self.contexts[context];
        self.scheduler
            .set_ready(self.now, context.id, context.ready() as u32);
    }

    fn interrupt(&mut self, engine: usize) {
        while let Some((used, outcome)) = self.engines[engine].reports.pop_front() {
            let index = self.entries[engine].pop_front().unwrap().context;
            self.first_since[engine] = self.now;
            let context = &mut self.contexts[index];
            let retired = self.scheduler.retire(self.now, engine, used, outcome);
            assert_eq!(retired, Some(context.id));

            context.used += used;
            context.jobs[0].needs -= used;
            let is_done = context.jobs[0].needs == 0;
            assert_eq!(is_done, outcome == Outcome::Finished, "jobs out of order");
            if is_done {
                let job = context.jobs.pop_front().unwrap();
                context.latencies.push(self.now - job.submitted);
                let at = self.now + self.rng.u64(context.load.pause.clone());
                let submit = Event::Submit { context: index };
                self.agenda.push(Reverse((at, submit)));
            } else {
                context.preemptions += u64::from(used > 0);
                let next = self.entries[engine].front_mut();
                if let Some(follower) = next.filter(|next| next.context == index) {
                    follower.stopping = true;
                }
            }
        }
    }

    fn poll(&mut self) {
        loop {
            match self.scheduler.poll(self.now) {
                Action::Run {
                    engine,
                    context,
                    follows,
                } => self.fill(engine, *self.scheduler.data(context).unwrap(), follows),
                Action::Stop {
                    engine,
                    first,
                    second,
                } => {
                    for index in (0..2).filter(|&index| [first, second][index]) {
                        let entry = &mut self.entries[engine][index];
                        assert!(!entry.stopping, "an entry is stopped twice");
                        entry.stopping = true;
                        self.engines[engine].stop(self.now, index);
                    }
                }
                Action::Wait { until } => {
                    assert!(until.is_none_or(|until| until > self.now), "past deadline");
                    self.deadline = until;
                    return self.check();
                }
            }
        }
    }

    fn fill(&mut self, engine: usize, index: usize, follows: bool) {
        assert!(self.online[engine], "an offline engine is given work");
        assert!(self.entries[engine].len() < 2, "a third entry");
        let place = self.engine_of(index);
        assert_eq!(place, follows.then_some(engine), "one context, two engines");
        let (context, job) = (&self.contexts[index], usize::from(follows));
        assert!(context.ready() > job, "a job runs that is not ready");

        if self.entries[engine].is_empty() {
            self.first_since[engine] = self.now;
        }
        self.engines[engine].push(self.now, context.jobs[job].needs, follows);
        self.entries[engine].push_back(Entry {
            context: index,
            stopping: false,
        });
    }

    fn engine_of(&self, context: usize) -> Option<usize> {
        let holds = |entries: &VecDeque<Entry>| entries.iter().any(|e| e.context == context);
        self.entries.iter().position(holds)
    }

    /// What must be true whenever the scheduler has nothing more to say.
    fn check(&self) {
        let is_waiting =
            |&index: &usize| self.contexts[index].ready() > 0 && self.engine_of(index).is_none();
        let any_waiting = self.open.iter().any(is_waiting);
        let mut engines = self.online.iter().zip(&self.entries);
        let any_idle = engines.any(|(&online, entries)| online && entries.is_empty());
        assert!(!(any_idle && any_waiting), "an engine idles beside work");

        for (engine, entries) in self.entries.iter().enumerate() {
            let id = |index: usize| Some(self.contexts[entries.get(index)?.context].id);
            assert_eq!(self.scheduler.slots(engine), [id(0), id(1)]);
            for entry in entries.iter().filter(|entry| !entry.stopping) {
                assert!(self.online[engine], "an offline engine runs on");
                assert!(!self.contexts[entry.context].held, "a held context runs on");
            }
            if entries.front().is_some_and(|first| !first.stopping) {
                self.check_runner(engine, any_waiting, any_idle);
            }
        }
    }

    fn check_runner(&self, engine: usize, any_waiting: bool, any_idle: bool) {
        let entries = &self.entries[engine];
        let runner = &self.contexts[entries[0].context];
        let quantum = self.scheduler.quantum();
        let is_due_by = |at| self.deadline.is_some_and(|deadline| deadline <= at);
        assert!(!any_waiting || is_due_by(self.now + quantum), "no timer");

        match entries.get(1) {
            Some(second) if second.context != entries[0].context => {
                let can_move = self.preempt == Preempt::Tile || self.engines.len() == 1;
                assert!(can_move, "a job is queued where it cannot be fetched back");
                assert!(is_due_by(self.now + quantum), "a job is stuck in slot two");
                let soon = self.first_since[engine] + quantum / 16;
                assert!(
                    !any_idle || is_due_by(soon),
                    "a job waits beside an idle engine"
                );
            }
            Some(_) => {}
            None => {
                let outranks =
                    |&other: &usize| self.contexts[other].load.priority > runner.load.priority;
                let is_needed = any_waiting || self.open.iter().any(outranks);
                assert!(runner.ready() < 2 || is_needed, "slot two is left empty");
            }
        }
    }
}

fn table<R: Default>(length: usize) -> Vec<R> {
    (0..length).map(|_| R::default()).collect()
}
