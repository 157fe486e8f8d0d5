// SPDX-License-Identifier: MIT

//! Streams, which put work in order.
//!
//! A stream has a queue for each kind of engine that it uses: a user queue, while the chip has one
//! to spare. Work that only follows other work of the same queue is submitted at once. All other
//! work joins the stream's *backlog*, where a thread waits on the CPU until its turn has come.
//! So nothing waits on an engine, and a failure reaches whatever depends on it.

mod point;
mod set;

use std::any::Any;
use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::thread;

use libvnpu::{CommandList, Engine, Log, Priority, Queue, QueueOptions};

pub use point::{Point, Points};
pub use set::Streams;

use crate::capture::Capturing;
use crate::context::{get_or_make, Context};
use crate::handle::{self, Handle, Table};
use crate::{lock, Error, Result};

/// CUDA's least and greatest priority.
pub const PRIORITIES: [i32; 2] = [0, -1];

pub static STREAMS: Table<Stream> = Table::new(Error::InvalidResourceHandle);

thread_local! {
    /// Whether this is a backlog's thread. Its callbacks may make no CUDA call.
    pub static IS_WORKER: Cell<bool> = const { Cell::new(false) };
}

pub enum Work {
    Device(Engine, CommandList),
    /// For the CPU. It is told how the work before it has ended.
    Host(Box<dyn FnOnce(Result) -> Result + Send>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// The null stream. It waits for all blocking streams, and they for it.
    Legacy,
    Blocking,
    NonBlocking,
}

pub struct Stream {
    /// No other stream has had it.
    id: Handle,
    pub context: Arc<Context>,
    pub kind: Kind,
    pub priority: i32,
    pub capturing: Capturing,
    /// For the compute engines, and for the copy engines.
    queues: Mutex<[Option<Queue>; 2]>,
    /// Where its kernels print to.
    log: OnceLock<Log>,
    /// Held while work is added, so that work reaches a queue in the stream's order. A submit may
    /// wait for room in the ring, so it cannot hold the state's lock, which queries take.
    adding: Mutex<()>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// What the next work must wait for: the latest work, and any events waited for since.
    frontier: Points,
    backlog: VecDeque<Task>,
    /// Whether a thread is working off the backlog.
    has_worker: bool,
    /// Whether work has been added since the log was last printed.
    may_have_printed: bool,
    /// What must live until some work has ended, oldest first.
    held: VecDeque<(Points, Box<dyn Any + Send>)>,
}

struct Task {
    after: Points,
    work: Work,
    end: Point,
}

impl Stream {
    fn new(context: &Arc<Context>, kind: Kind, priority: i32) -> Arc<Self> {
        Arc::new(Self {
            id: handle::fresh(),
            adding: Mutex::default(),
            context: context.clone(),
            kind,
            priority: priority.clamp(PRIORITIES[1], PRIORITIES[0]),
            capturing: Capturing::default(),
            queues: Default::default(),
            log: OnceLock::new(),
            state: Mutex::default(),
        })
    }

    /// The queue for `engine`. If the driver refuses a user queue or a high priority, this makes an
    /// ordinary queue or one of normal priority, since CUDA promises neither.
    fn queue(&self, engine: Engine) -> Result<Queue> {
        let mut queues = lock(&self.queues);
        let place = &mut queues[usize::from(engine == Engine::Copy)];
        if let Some(queue) = place {
            return Ok(queue.clone());
        }
        let kernels = engine == Engine::Compute;
        let make = |user, priority| {
            self.context.vm.queue_with(QueueOptions {
                engine,
                priority,
                kernels,
                user,
            })
        };
        let with = |user| match self.priority {
            0 => make(user, Priority::Normal),
            _ => make(user, Priority::High).or_else(|_| make(user, Priority::Normal)),
        };
        let made = match kernels && self.context.device.is_faulting {
            true => with(true).or_else(|_| with(false)),
            false => with(false),
        };
        Ok(place.insert(self.context.convert(made)?).clone())
    }

    /// The address of its log, for a launch that may print.
    pub fn log_address(&self) -> Result<u64> {
        get_or_make(&self.log, || self.context.convert(self.context.vm.log())).map(Log::address)
    }

    /// The work so far. For the legacy stream, see also [`Stream::predecessors`].
    pub fn frontier(&self) -> Points {
        lock(&self.state).frontier.clone()
    }

    /// All that new work would have to wait for.
    pub fn predecessors(&self) -> Result<Points> {
        self.lock_predecessors().map(|(points, _)| points)
    }

    /// Gives [`Stream::predecessors`], and the state still locked. Whoever replaces the frontier needs
    /// that, or it could lose what another thread adds with [`Stream::wait_for`] in between.
    fn lock_predecessors(&self) -> Result<(Points, MutexGuard<'_, State>)> {
        let mut points = self.context.streams.implicitly_before(self)?;
        let state = lock(&self.state);
        points.extend(state.frontier.clone());
        Ok((points, state))
    }

    /// What the program waits for when it waits for this stream.
    pub fn awaited(&self) -> Result<Points> {
        match self.kind {
            Kind::Legacy => self.predecessors(),
            _ => Ok(self.frontier()),
        }
    }

    /// Orders the stream against the legacy stream, or the legacy stream against the blocking ones,
    /// as adding work would. It is for an operation that adds none, such as an untimed event.
    pub fn meet(&self) -> Result {
        self.predecessors().map(|points| self.wait_for(points))
    }

    /// Has all later work wait for `points`.
    pub fn wait_for(&self, points: Points) {
        lock(&self.state).frontier.extend(points);
    }

    pub fn enqueue(self: &Arc<Self>, work: Work) -> Result {
        let engine = match work {
            Work::Device(engine, _) => Some(self.queue(engine).map(|_| engine)?),
            Work::Host(_) => None,
        };
        let _adding = lock(&self.adding);
        let (before, mut state) = self.lock_predecessors()?;
        let end = Point::new(self, engine);
        let after = before.to_await_before(&end)?;
        let is_held_back = state.has_worker || engine.is_none() || !after.is_empty();
        if is_held_back && !state.has_worker {
            let stream = self.clone();
            let started = thread::Builder::new().spawn(move || stream.work_off());
            started.map_err(|error| Error::OperatingSystem.because(error))?;
            state.has_worker = true;
        }
        state.frontier = end.clone().into();
        state.may_have_printed = true;
        if is_held_back {
            state.backlog.push_back(Task { after, work, end });
            return Ok(());
        }
        drop(state);
        let issued = self.issue(work, Ok(()));
        // The caller hears of a refusal, and the stream goes on as if it had not been asked.
        end.set(issued.clone().or_else(|_| before.wait().map(|()| None)));
        issued.map(drop)
    }

    fn work_off(&self) {
        IS_WORKER.set(true);
        loop {
            let mut state = lock(&self.state);
            let Some(Task { after, work, end }) = state.backlog.pop_front() else {
                state.has_worker = false;
                return;
            };
            drop(state);
            // The call that asked for the work has returned, so only a sticky error can tell.
            let issued = self.issue(work, after.wait());
            end.set(issued.map_err(|error| self.context.poison(error)));
        }
    }

    /// Submits or does work whose turn has come. `before` tells how its predecessors have ended.
    fn issue(&self, work: Work, before: Result) -> Result<Option<libvnpu::Event>> {
        let before = before.and(self.context.check());
        match work {
            Work::Device(engine, list) => {
                before?;
                self.context
                    .convert(self.queue(engine)?.submit(&list))
                    .map(Some)
            }
            Work::Host(run) => {
                let before = before.and_then(|()| self.print_log());
                before.and(run(before)).map(|()| None)
            }
        }
    }

    /// Lets go of its queues, which cancels their work. Another thread may still have the stream.
    fn close(&self) {
        self.capturing.leave();
        *lock(&self.queues) = Default::default();
        let mut state = lock(&self.state);
        state.frontier = Points::default();
        state.held.clear();
    }

    /// Prints what its kernels have printed. None of them may be running.
    fn print_log(&self) -> Result {
        let printed = self.log.get().map(|log| log.print(None)).transpose();
        self.context.convert(printed).map(drop)
    }

    /// Keeps `object` until the work so far has ended.
    pub fn hold(&self, object: impl Any + Send) -> Result {
        let points = self.predecessors()?;
        lock(&self.state).held.push_back((points, Box::new(object)));
        self.tidy().map(drop)
    }

    /// Lets go of what ended work needed, and prints the log if all has ended. Returns whether it has.
    fn tidy(&self) -> Result<bool> {
        let mut state = lock(&self.state);
        while state
            .held
            .front()
            .map_or(Ok(false), |(points, _)| points.are_done())?
        {
            state.held.pop_front();
        }
        if !state.frontier.are_done()? {
            return Ok(false);
        }
        state.frontier = Points::default();
        if std::mem::take(&mut state.may_have_printed) {
            self.print_log()?;
        }
        Ok(state.held.is_empty())
    }

    /// Whether the work so far has ended.
    pub fn is_idle(&self) -> Result<bool> {
        self.frontier().are_done()
    }

    /// Waits for the work so far.
    pub fn wait(&self) -> Result {
        self.frontier().wait()
    }

    /// Waits for its work, and prints what kernels have printed.
    pub fn synchronize(&self) -> Result {
        self.capturing.forbid()?;
        self.awaited()?.wait()?;
        self.context.streams.tidy()?;
        self.context.check()
    }
}
