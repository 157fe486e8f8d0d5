// SPDX-License-Identifier: GPL-2.0

//! The one owner of the engines. It takes jobs from the contexts' queues, puts them in slots as
//! `vnpu_sched` decides, and ends them, whatever the chip does.
//!
//! All of its [`State`] is under one mutex. Each event (a submit, an interrupt, a fence, the alarm)
//! takes it through [`Scheduler::update`], notes what happened, and then lets [`State::dispatch`]
//! draw the consequences in the same thread. So a job needs no worker on its way in or out.
//!
//! Fences wait for that mutex. Under it nothing allocates, nothing that could hold the last
//! reference to a VM is dropped, and nobody waits for the chip: the soft chip runs the interrupt
//! handler in its engines' threads. A reset is therefore a state that the alarm polls.
//!
//! # Lock order
//!
//! 1. A file's `submitting`, under which user memory may be touched.
//! 2. Reservation locks.
//! 3. `Scheduler::moves`.
//! 4. The locks that reclaim takes: see `memory`.
//! 5. `Scheduler::state`.
//! 6. A `Timeline`'s lock, and the fences' own.

mod account;
mod dispatch;
mod dump;
mod engine;
mod events;
mod fault;
mod job;
mod loans;
mod paging;
mod power;
mod queue;
mod recovery;
mod removal;
mod show;
mod usage;
mod user_queue;
mod waiters;

pub(crate) use account::Account;
pub(crate) use job::{Dependency, Extras, Job, JobConfig};
pub(crate) use queue::{QueueConfig, QueueHandle};
pub(crate) use removal::RemovalWatch;
pub(crate) use user_queue::{Ring, MAX_USER_QUEUES};

use crate::{
    bus::Bus,
    inject::{Fault, Rule, Rules},
};
use accel::{
    alarm::{self, Alarm},
    dma::Block,
    fence::Signalling,
    fifo::{Fifo, Item},
    irq, job_queue,
    mutex::Killable,
    new_killable,
    pm::Awake,
    work::Worker,
};
use core::ops::Range;
use engine::Engine;
use kernel::{
    device::Device,
    new_condvar, new_mutex,
    prelude::*,
    sync::{
        aref::ARef,
        atomic::{Atomic, Relaxed},
        Arc, CondVar, Mutex,
    },
};
use queue::Queue;
use vnpu_hw::{
    regs::{self, EngineIndex},
    settings::{Preempt, Settings},
    slot::Injection,
};
use vnpu_sched::{ClientRecord, ContextId, ContextRecord, Stops};
use vnpu_uapi::drm_vnpu_statistics;

const MILLISECOND: u64 = 1_000_000;
const SECOND: u64 = 1000 * MILLISECOND;

/// The kinds of engine that clients can use.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Compute,
    Copy,
}

impl Kind {
    pub(crate) const ALL: [Self; 2] = [Self::Compute, Self::Copy];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Compute => "compute",
            Self::Copy => "copy",
        }
    }

    /// This kind's part of what is kept for each, in the order of [`Kind::ALL`].
    #[inline]
    fn of<T>(self, [compute, copy]: &[T; 2]) -> &T {
        match self {
            Self::Compute => compute,
            Self::Copy => copy,
        }
    }

    #[inline]
    fn of_mut<T>(self, [compute, copy]: &mut [T; 2]) -> &mut T {
        match self {
            Self::Compute => compute,
            Self::Copy => copy,
        }
    }

    /// The numbers of the chip's engines of this kind.
    pub(crate) fn engines(self, settings: &Settings) -> Range<usize> {
        let first_copy = usize::from(settings.compute_engines);
        match self {
            Self::Compute => 0..first_copy,
            Self::Copy => first_copy..usize::from(settings.paging_engine().0),
        }
    }
}

/// Names a queue. The name is given out again after the queue has been removed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Key(Kind, ContextId);

/// Each of its contexts is a queue, but for the carrier that user queues share with `hw_sched=1`.
type Policy = vnpu_sched::Scheduler<KVVec<ClientRecord>, KVVec<ContextRecord<Option<Item<Queue>>>>>;

/// Jobs that have ended. They are freed outside the lock.
pub(crate) type Jobs = Fifo<job_queue::Job<Job>>;

/// What can be changed at run time. Times are in nanoseconds.
#[derive(Clone, Copy)]
pub(crate) struct Tuning {
    /// The engine time that a fenced job may use.
    pub(crate) budget: u64,
    /// How long an engine may take to stop a job. It must outlast a tile on a slow, busy emulator.
    pub(crate) patience: u64,
    pub(crate) quantum: u64,
    /// The hangs after which a client is shut out, or zero for never.
    pub(crate) hang_limit: u64,
}

/// What the chip as a whole is doing.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    /// It has not been started, or has no power.
    Off,
    Running,
    /// It is going to be reset, once the healthy engines have given their jobs back.
    Draining {
        deadline: u64,
    },
    Resetting {
        deadline: u64,
    },
    /// Recovery has given up.
    Wedged,
    /// It is unplugged, unbound or dead.
    Gone,
}

/// What runs outside the threads that bring events. Each holds a reference to the scheduler.
#[derive(Default)]
struct Workers {
    alarm: Option<Alarm>,
    /// Frees what has ended.
    reaper: Option<Arc<Worker>>,
    /// Tells user space of a recovery, after its fences have signalled.
    reporter: Option<Arc<Worker>>,
}

struct State {
    parent: ARef<Device>,
    bus: Arc<dyn Bus>,
    settings: Settings,
    tuning: Tuning,
    /// The time of the event in hand.
    now: u64,
    mode: Mode,
    /// The chip is about to lose power, so its engines get no more work.
    suspending: bool,
    /// By their number on the chip, so the paging engine is the last.
    engines: KVec<Engine>,
    /// One for each [`Kind`]. They hold the queues.
    policies: KBox<[Policy; 2]>,
    /// When each policy must be polled next. Whatever it is told makes that now.
    poll_at: [u64; 2],
    /// The first of the queues whose ready jobs must be counted again.
    stale: Option<Key>,
    users: user_queue::UserQueues,
    paging: paging::Paging,
    dump: dump::Dump,
    /// How many jobs have not ended, and what keeps the chip awake until a little after the last.
    unfinished: usize,
    awake: Option<Awake>,
    ended: Jobs,
    closed: Fifo<Queue>,
    workers: Workers,
    removal_watches: removal::RemovalWatches,
    /// When the alarm goes off.
    alarm_at: Option<u64>,
    /// When the chip was last seen to be there.
    seen_at: u64,
    /// How many threads wait on `Scheduler::changed`.
    sleepers: usize,
    rules: Rules,
    /// The bits of `INJECT` that make resets fail. They are held until a reset, to outlive suspend.
    failing_resets: u32,
    statistics: drm_vnpu_statistics,
    reading: usage::Reading,
}

#[pin_data]
pub(crate) struct Scheduler {
    #[pin]
    state: Mutex<State>,
    #[pin]
    changed: CondVar,
    /// The paging engine's commands. Holding this is the right to use that engine.
    #[pin]
    moves: Killable<Block>,
    bus: Arc<dyn Bus>,
    /// Zero, or the error that says why the chip takes no more work. It spares ioctls the lock.
    health: Atomic<i32>,
}

impl Scheduler {
    /// Makes a scheduler. [`Scheduler::shut_down`] must follow, even if `start` fails.
    pub(crate) fn new(parent: &Device, bus: Arc<dyn Bus>, settings: Settings) -> Result<Arc<Self>> {
        let mut engines = KVec::new();
        for index in 0..settings.engines() {
            engines.push(Engine::new(EngineIndex(index), &*bus)?, GFP_KERNEL)?;
        }
        let stops = match settings.preempt {
            Preempt::Tile => Stops::Prompt,
            Preempt::Command | Preempt::Packet => Stops::Slow,
        };
        let policy = |kind: Kind| {
            let engines = kind.engines(&settings).len();
            Policy::new(engines, stops, KVVec::new(), KVVec::new())
        };
        #[expect(clippy::indexing_slicing, reason = "both arrays have two")]
        let policies = pin_init::init_array_from_fn(|index| policy(Kind::ALL[index]));
        let timeout_ms = crate::module_parameters::timeout_ms.value().max(1);
        let state = State {
            parent: parent.into(),
            bus: bus.clone(),
            settings,
            tuning: Tuning {
                budget: MILLISECOND.saturating_mul(timeout_ms.into()),
                patience: 5 * SECOND,
                quantum: vnpu_sched::DEFAULT_QUANTUM,
                hang_limit: 3,
            },
            now: 0,
            mode: Mode::Off,
            suspending: false,
            engines,
            policies: KBox::init(policies, GFP_KERNEL)?,
            poll_at: [0; 2],
            stale: None,
            users: user_queue::UserQueues::new(&*bus)?,
            paging: Default::default(),
            dump: dump::Dump::new(&settings)?,
            unfinished: 0,
            awake: None,
            ended: Fifo::default(),
            closed: Fifo::default(),
            workers: Workers::default(),
            removal_watches: removal::RemovalWatches::new(),
            alarm_at: None,
            seen_at: 0,
            sleepers: 0,
            rules: Rules::default(),
            failing_resets: 0,
            statistics: Default::default(),
            reading: Default::default(),
        };
        let moves = bus.dma().alloc(paging::MOVES_SIZE)?;
        let scheduler = pin_init!(Self {
            state <- new_mutex!(state, "vnpu::Scheduler::state"),
            changed <- new_condvar!(),
            moves <- new_killable!(moves, "vnpu::Scheduler::moves"),
            bus,
            health: Atomic::new(0),
        });
        Arc::pin_init(scheduler, GFP_KERNEL)
    }

    /// Notes an event in the state, and acts on it. `event` must hand back whatever is to be
    /// dropped.
    fn update<R>(&self, event: impl FnOnce(&mut State) -> R) -> R {
        let _section = Signalling::begin();
        let mut state = self.state.lock();
        state.now = alarm::now();
        let result = event(&mut state);
        // Before any fence signals, so that whoever it wakes gets the same answer from an ioctl.
        match state.mode {
            Mode::Wedged => self.health.store(EIO.to_errno(), Relaxed),
            Mode::Gone => self.health.store(ENODEV.to_errno(), Relaxed),
            _ => {}
        }
        state.dispatch();
        if state.sleepers > 0 {
            self.changed.notify_all();
        }
        result
    }

    /// Sleeps until `test` has an answer. The watchdogs bound the time that this takes.
    fn wait<R>(&self, mut test: impl FnMut(&mut State) -> Option<R>) -> R {
        let mut state = self.state.lock();
        loop {
            if let Some(answer) = test(&mut state) {
                return answer;
            }
            state.sleepers = state.sleepers.wrapping_add(1);
            self.changed.wait(&mut state);
            state.sleepers = state.sleepers.wrapping_sub(1);
        }
    }

    /// Fails with `EIO` if the chip is wedged, and with `ENODEV` if it is gone.
    pub(crate) fn check(&self) -> Result {
        kernel::error::to_result(self.health.load(Relaxed))
    }

    /// Queues `jobs`, and hands back those that have ended, for the caller to drop.
    pub(crate) fn submit(&self, mut jobs: Jobs, awake: Awake) -> Jobs {
        self.update(|state| {
            state.awake = Some(awake);
            while let Some(mut job) = jobs.pop() {
                job.data.injection = state.next_injection();
                state.enqueue(job);
            }
            core::mem::take(&mut state.ended)
        })
    }

    /// Frees the jobs and queues that have ended.
    fn reap(&self) {
        let garbage = {
            let state = &mut *self.state.lock();
            let ended = core::mem::take(&mut state.ended);
            (ended, core::mem::take(&mut state.closed))
        };
        drop(garbage);
    }

    pub(crate) fn tuning(&self) -> Tuning {
        self.state.lock().tuning
    }

    pub(crate) fn tune(&self, change: impl FnOnce(&mut Tuning)) {
        self.update(|state| {
            change(&mut state.tuning);
            let quantum = state.tuning.quantum;
            for kind in Kind::ALL {
                state.policy(kind).set_quantum(quantum);
            }
        });
    }

    pub(crate) fn injections(&self) -> Rules {
        self.state.lock().rules
    }

    pub(crate) fn clear_injections(&self) {
        let mut state = self.state.lock();
        state.rules = Rules::default();
        state.failing_resets = 0;
    }

    /// Adds a rule. The caller keeps the chip awake.
    pub(crate) fn inject(&self, rule: Rule) -> Result {
        let mut state = self.state.lock();
        match rule.fault {
            Fault::Chip(bits) if rule.is_immediate() => state.inject_into_chip(bits),
            _ => state.rules.add(rule)?,
        }
        Ok(())
    }
}

impl irq::Interrupt for Scheduler {
    fn handle(&self) {
        self.update(|state| {
            count(&mut state.statistics.interrupts, 1);
            state.collect_reports();
        });
    }
}

impl State {
    fn policy(&mut self, kind: Kind) -> &mut Policy {
        *kind.of_mut(&mut self.poll_at) = 0;
        kind.of_mut(&mut self.policies)
    }

    fn queue(&mut self, key: Key) -> Option<&mut Queue> {
        key.0
            .of_mut(&mut self.policies)
            .data_mut(key.1)?
            .as_deref_mut()
    }

    fn peek(&self, key: Key) -> Option<&Queue> {
        key.0.of(&self.policies).data(key.1)?.as_deref()
    }

    /// Counts a job or a user queue that the caller adds, and says how it is to misbehave.
    fn next_injection(&mut self) -> Option<(Injection, u64)> {
        if self.rules.is_empty() {
            return None;
        }
        let (mut chip, mut own) = (0, None);
        self.rules
            .count_job(current!().tgid(), |rule| match rule.fault {
                Fault::Job(injection) => own = Some((injection, rule.value)),
                Fault::Chip(bits) => chip |= bits,
            });
        self.inject_into_chip(chip);
        own
    }

    fn inject_into_chip(&mut self, bits: u32) {
        let at_once = bits & (regs::INJECT_SPURIOUS_INTERRUPT | regs::INJECT_ALL_ONES);
        self.failing_resets |= bits & !at_once;
        if at_once != 0 && self.mode == Mode::Running {
            self.bus.write(regs::INJECT, at_once);
        }
    }
}

/// Adds to a counter that a lying chip could otherwise overflow.
fn count(counter: &mut u64, amount: u64) {
    *counter = counter.saturating_add(amount);
}
