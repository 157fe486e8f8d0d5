// SPDX-License-Identifier: GPL-2.0

//! The scheduler: it takes jobs from the contexts' queues, runs them on the chip's engines, and
//! ends each of them, whatever the chip does.
//!
//! # Design
//!
//! The hardware offers little. Each engine has two slots, runs what is in them in order, and can be
//! asked to stop. A job that is stopped leaves its state in a save area, and can go on later on any
//! engine of the same kind. Priorities, fairness, dependencies and timeouts are all up to the
//! driver.
//!
//! drm_sched does not fit, because it cannot take a job back once the hardware has it. Here a job
//! stays in its context's queue until it has ended, and a slot only refers to it. One stay in a
//! slot is an *entry*. Preemption, a page fault, a suspend and another job's reset are then all the
//! same thing: an entry ends, and its job is still at the head of its queue.
//!
//! All the state is under one mutex, in parts that each keep their own invariants:
//!
//! | Part         | Owns                                                                    |
//! |--------------|-------------------------------------------------------------------------|
//! | [`Chip`]     | The engines and their entries, resets, power and paging                 |
//! | [`Queues`]   | The jobs, their dependencies, and the policy that picks the next to run |
//! | [`Usage`]    | The engine time that monitors see                                       |
//! | [`Rings`]    | The user queues, whose work the driver never sees                       |
//! | [`Recovery`] | The watchdogs, and who is to blame for a hang                           |
//!
//! No part holds a reference to another. [`State`] owns them all, and passes a part whichever of
//! the earlier parts it needs, as arguments.
//!
//! Each event (a submit, an interrupt, a fence that signals, the alarm) goes through
//! [`Scheduler::update`]. The event only records what has happened. Then [`State::dispatch`] draws
//! all the consequences, in the same thread and always in the same order. So no event needs to know
//! what it sets off, and a job passes through no worker unless it waits for a fence or for a page.
//!
//! A lock for each queue or engine was rejected. Dependencies, priority inheritance and resets all
//! cut across them, and the mutex is held for only a few thousand instructions at a time.
//!
//! # Rules under the mutex
//!
//! Fences cannot signal without the mutex, and memory reclaim may wait for fences. So, under it:
//!
//! - Nothing allocates. A job or a queue brings all the memory that it will need.
//! - Nothing is dropped that could hold the last reference to a VM, since that takes reservation
//!   locks. Jobs and queues that have ended are set aside, and freed after the mutex is released.
//! - Nobody waits for the chip, whose soft version needs the mutex to make progress.
//!
//! Documentation/architecture.rst has the lock order.

mod account;
mod alarm;
mod dependency;
mod fault;
mod handle;
mod job;
mod paging;
mod policy;
mod power;
mod queue;
mod queues;
mod recovery;
mod rings;
mod show;
mod timeline;
mod tuning;
mod usage;
mod work;

pub(crate) use self::{
    account::Account,
    dependency::Dependency,
    handle::QueueHandle,
    job::{Extras, JobConfig, Jobs},
    queue::{QueueConfig, Ring},
    rings::MAX_USER_QUEUES,
    show::{show_queues, show_slots},
    timeline::{Cause, Seqno, Status},
    tuning::Tuning,
};

use self::{
    alarm::Alarm,
    policy::{ContextKey, Order, Tables},
    power::KeepAwake,
    queues::Queues,
    recovery::Recovery,
    rings::Rings,
    timeline::Failure,
    usage::Usage,
    work::{JobEntry, Work},
};
use crate::{
    bus::Bus,
    chip::{self, Chip, Ended, Ending, Kind},
    clock::{self, Span, Time},
    inject::{Injector, Rule},
    invariant,
};
use accel::{
    dma::Block, fence::Signalling, irq, mutex::Killable, new_killable, pm::Awake, work::Worker,
};
use kernel::{
    device::Device,
    new_condvar, new_mutex,
    prelude::*,
    sync::{aref::ARef, Arc, CondVar, Mutex},
};
use vnpu_hw::{regs::EngineIndex, settings::Settings};
use vnpu_uapi::drm_vnpu_statistics;

/// One chip's scheduler. Its methods that sleep for the chip are in `power.rs` and `paging.rs`.
#[pin_data]
pub(crate) struct Scheduler {
    #[pin]
    state: Mutex<State>,
    /// Notified after each event, for [`Scheduler::wait`].
    #[pin]
    changed: CondVar,
    /// The buffer for the paging engine's commands. Its holder has that engine to itself.
    #[pin]
    moves: Killable<Block>,
    parent: ARef<Device>,
    bus: Arc<dyn Bus>,
    status: Arc<chip::Status>,
}

impl Scheduler {
    /// Makes a scheduler for a chip that is off. [`Scheduler::start`] starts it.
    pub(crate) fn new(
        parent: &Device,
        bus: Arc<dyn Bus>,
        settings: Settings,
        status: &Arc<chip::Status>,
        injector: &Arc<Injector>,
    ) -> Result<Arc<Self>> {
        let mut queues = Queues::new(&settings)?;
        let rings = Rings::new(bus.dma(), &settings, &mut queues)?;
        let table = rings.table_address();
        let (status, injector) = (status.clone(), injector.clone());
        let state = State {
            now: Time::start(),
            tuning: Tuning::new(),
            chip: Chip::new(
                parent,
                bus.clone(),
                settings,
                table,
                status.clone(),
                injector,
            )?,
            queues,
            usage: Usage::new(&settings),
            rings,
            recovery: Recovery::default(),
            keep_awake: KeepAwake::default(),
            workers: None,
            sleepers: 0,
            interrupts: 0,
            preemptions: 0,
        };
        let moves = bus.dma().alloc(paging::MOVES_SIZE)?;
        let scheduler = pin_init!(Self {
            state <- new_mutex!(state, "vnpu::Scheduler::state"),
            changed <- new_condvar!(),
            moves <- new_killable!(moves, "vnpu::Scheduler::moves"),
            parent: parent.into(),
            bus,
            status,
        });
        Arc::pin_init(scheduler, GFP_KERNEL)
    }

    /// Lets `event` record what has happened, and then acts on it. `event` runs under the mutex,
    /// so it must return, and not drop, anything that may hold a VM.
    fn update<R>(&self, event: impl FnOnce(&mut State) -> R) -> R {
        let _section = Signalling::begin();
        let mut state = self.state.lock();
        state.now = state.now.tick();
        let result = event(&mut state);
        state.dispatch();
        if state.sleepers > 0 {
            self.changed.notify_all();
        }
        result
    }

    /// As [`Scheduler::update`], at a moment when the policy of `kind` has room for one more client
    /// and one more context. Larger tables are allocated, and the old ones freed, outside the
    /// mutex.
    fn update_with_room<R>(
        &self,
        kind: Kind,
        mut event: impl FnMut(&mut State) -> Result<R>,
    ) -> Result<R> {
        let mut tables = Tables::default();
        loop {
            let attempt = self.update(|state| {
                let policy = state.queues.policy(kind);
                policy.grow(&mut tables);
                policy.check_room().map(|()| event(state))
            });
            match attempt {
                Ok(result) => return result,
                Err(shortage) => tables = Tables::new(shortage)?,
            }
        }
    }

    /// Sleeps until `test` has an answer. The watchdogs bound the time that this takes, except that
    /// paging also waits for the end of a suspend.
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

    /// Queues `jobs`, which cannot fail. Returns earlier jobs that have ended, for the caller to
    /// drop once it holds no lock. That saves waking a worker for them.
    pub(crate) fn submit(&self, mut jobs: Jobs, awake: Awake) -> Jobs {
        self.update(|state| {
            state.keep_awake.hold(awake);
            while let Some(job) = jobs.pop() {
                let misbehaviour = state.chip.next_misbehaviour();
                state.queues.push(job, &state.tuning, misbehaviour);
            }
            state.queues.take_ended_jobs()
        })
    }

    /// Frees the jobs and the queues that have ended.
    fn reap(&self) {
        let garbage = self.state.lock().queues.take_garbage();
        drop(garbage);
    }

    /// Ends everything if the chip, which the caller keeps awake, no longer answers.
    pub(crate) fn check_presence(&self) {
        self.update(|state| state.chip.check_presence(state.now));
    }

    pub(crate) fn tuning(&self) -> Tuning {
        self.state.lock().tuning
    }

    pub(crate) fn tune(&self, change: impl FnOnce(&mut Tuning)) {
        self.update(|state| {
            change(&mut state.tuning);
            for kind in Kind::ALL {
                state.queues.policy(kind).set_quantum(state.tuning.quantum);
            }
        });
    }

    /// Looks whether an injected memory error has happened.
    pub(crate) fn poll_errors(&self) {
        self.update(|state| state.chip.poll_errors(state.now));
    }

    pub(crate) fn clear_injections(&self) {
        self.state.lock().chip.clear_injections();
    }

    /// Adds a rule for a fault on demand. The caller keeps the chip awake.
    pub(crate) fn inject(&self, rule: Rule) -> Result {
        self.state.lock().chip.inject(rule)
    }

    /// Moves the dump of the last recovery into `bytes`, and returns whether there was a new one.
    pub(crate) fn take_dump(&self, bytes: &mut [u8]) -> bool {
        self.state.lock().chip.dump().take(bytes)
    }

    /// Brings all counters of engine time up to now, and lets `read` see them.
    fn read_usage<R>(&self, read: impl FnOnce(&State) -> R) -> R {
        self.update(|state| {
            state.collect();
            state.follow_rings();
            state.chip.poll_errors(state.now);
            (state.usage).take_reading(state.now, &state.chip, &state.queues);
            read(state)
        })
    }

    /// The present, and how long the engines of `kind` have been busy up to it.
    pub(crate) fn busy_time(&self, kind: Kind) -> (Time, Span) {
        self.read_usage(|state| (state.now, state.usage.busy(kind)))
    }

    pub(crate) fn statistics(&self) -> drm_vnpu_statistics {
        self.read_usage(|state| {
            let (jobs, chip) = (state.queues.counters(), state.chip.counters());
            drm_vnpu_statistics {
                compute_ns: state.usage.busy(Kind::Compute).as_nanos(),
                copy_ns: state.usage.busy(Kind::Copy).as_nanos(),
                jobs_completed: jobs.completed,
                jobs_failed: jobs.failed,
                page_faults: jobs.page_faults,
                preemptions: state.preemptions,
                interrupts: state.interrupts,
                hangs: state.recovery.hangs(),
                recovery_ns: state.recovery.last_duration().as_nanos(),
                engine_resets: chip.engine_resets,
                device_resets: chip.chip_resets,
                suspends: chip.suspends,
                wedged: chip.wedged.into(),
                link_errors: chip.errors.link(),
                corrected_errors: chip.errors.corrected(),
                retired_pages: self.status.bad_pages.count() as u64,
            }
        })
    }
}

impl irq::Interrupt for Scheduler {
    fn handle(&self) {
        self.update(|state| {
            state.interrupts = state.interrupts.wrapping_add(1);
            state.collect();
        });
    }
}

/// What runs outside the threads that bring events. Each worker holds a reference to the
/// scheduler, so they exist only from [`Scheduler::start`] to [`Scheduler::shut_down`].
struct Workers {
    /// Calls [`State::watch`].
    alarm: Alarm,
    /// Calls [`Scheduler::reap`].
    reaper: Arc<Worker>,
    /// Tells user space of a recovery. That allocates, so it must come after the fences. It is set
    /// only when the chip has started, since a probe that fails has no node to report through.
    reporter: Option<Arc<Worker>>,
}

/// All that is under the scheduler's mutex.
struct State {
    /// The time of the event that is being handled.
    now: Time,
    tuning: Tuning,
    chip: Chip<Work>,
    queues: Queues,
    usage: Usage,
    rings: Rings,
    recovery: Recovery,
    keep_awake: KeepAwake,
    workers: Option<Workers>,
    /// How many threads are in [`Scheduler::wait`].
    sleepers: usize,
    interrupts: u64,
    preemptions: u64,
}

impl State {
    /// Draws the consequences of whatever has changed.
    fn dispatch(&mut self) {
        let now = self.now;

        // Find out what can run. Jobs that must fail end here.
        self.follow_rings();
        if self.chip.take_change() {
            self.follow_chip();
        }
        self.queues.refresh(now);
        let mut next = self.rings.offer(now, &mut self.queues);

        // Run it.
        for kind in Kind::ALL {
            while let Some(order) = self.queues.policy(kind).next_order(now) {
                self.carry_out(order);
            }
            next = next.min(self.queues.policy(kind).due());
        }
        self.chip.set_monitor(!self.rings.is_empty());
        self.chip.commit(now);

        // Arrange what must happen later.
        if self.queues.is_idle() {
            self.keep_awake.release_unless_lingering();
        }
        let lingers = self.keep_awake.is_held() && self.queues.is_idle();
        if lingers || self.queues.has_ended_jobs() {
            next = next.min(now.after(clock::MAX_STEP));
        }
        next = next.min(self.chip.next_watch(now));
        next = next.min(recovery::next_watch(now, &self.chip));
        let recovered = self.recovery.conclude(now, &mut self.chip, &self.queues);
        if let Some(workers) = &mut self.workers {
            workers.alarm.ring_by(now, next);
            if self.queues.has_closed_queues() {
                Worker::queue(&workers.reaper);
            }
            if let Some(reporter) = workers.reporter.as_ref().filter(|_| recovered) {
                Worker::queue(reporter);
            }
        }
    }

    /// The alarm's event: runs the watchdogs, and finds completions whose interrupt was lost.
    fn watch(&mut self) {
        if let Some(workers) = &mut self.workers {
            workers.alarm.has_rung();
            if self.queues.has_ended_jobs() {
                Worker::queue(&workers.reaper);
            }
        }
        if self.queues.is_idle() {
            self.keep_awake.release();
        }
        self.collect();
        self.chip.watch(self.now, self.tuning.preempt_timeout);
        let (chip, queues) = (&mut self.chip, &mut self.queues);
        (self.recovery).watch(self.now, &self.tuning, chip, queues, &self.rings);
    }

    /// Acts on what the chip has written to the user queues' records.
    #[inline]
    fn follow_rings(&mut self) {
        if (self.rings).follow(self.now, &mut self.queues, &mut self.usage) {
            self.chip.check_errors(self.now);
        }
    }

    /// Acts on a reset or a change of power.
    #[cold]
    fn follow_chip(&mut self) {
        self.collect();
        self.chip.restart_engines();
        for kind in Kind::ALL {
            for index in kind.engines(self.chip.settings()).map(EngineIndex) {
                let engine = self.chip.engine(index);
                let online = engine.is_some_and(|engine| self.chip.is_online(engine));
                self.queues.policy(kind).set_online(index, online);
            }
        }
        if self.chip.status().check().is_err() {
            self.queues.ban_all(self.cause_of_loss(), |_| true);
        }
    }

    /// Why work that the chip has dropped has failed.
    fn cause_of_loss(&self) -> Cause {
        match self.chip.status().check() {
            Ok(()) if self.chip.has_lost_link() => Cause::LinkError,
            Ok(()) => Cause::Reset,
            Err(ENODEV) => Cause::Unplugged,
            Err(_) => Cause::Wedged,
        }
    }

    fn carry_out(&mut self, order: Order) {
        match order {
            Order::Run {
                engine,
                context,
                follows,
            } => self.fill_slot(engine, context, follows),
            Order::Stop { engine, positions } => {
                for (position, _) in positions.iter().enumerate().filter(|(_, stop)| **stop) {
                    if trace::preempt::is_on() {
                        work::trace_preempt(&self.chip, &self.queues, engine, position);
                    }
                    self.chip.stop(self.now, engine, position);
                }
            }
        }
    }

    fn fill_slot(&mut self, engine: EngineIndex, context: ContextKey, follows: bool) {
        let entry = (self.queues.start_job(context, follows))
            .or_else(|| (self.rings).start(self.now, context, &self.tuning, &mut self.queues));
        let Some((work, slot)) = entry else {
            // The policy now counts on an entry that will never end. Wedging ends all jobs.
            invariant::broken("a context that the policy runs has work");
            return self.chip.wedge(self.now);
        };
        if trace::run::is_on() || trace::resume::is_on() {
            work.trace_run(&self.chip, &self.queues, engine, &slot);
        }
        self.chip.push(self.now, engine, work, &slot);
    }

    /// Takes all that the engines have to report.
    fn collect(&mut self) {
        for engine in self.chip.engine_indices() {
            while let Some(ended) = self.chip.take_ended(self.now, engine) {
                self.retire(engine, &ended);
            }
            // A user queue never stalls: it leaves its engine when it faults.
            if let Some((Work::Job(entry), trap)) = self.chip.take_stall(engine) {
                self.queues.fault(entry.queue, trap.into(), false);
            }
        }
        self.chip.collect_moves(self.now);
    }

    /// Tells the owner of an entry's work, and the policy, that the entry has left its slot.
    fn retire(&mut self, engine: EngineIndex, ended: &Ended<Work>) {
        if trace::retire::is_on() {
            work::trace_retire(&self.chip, &self.queues, engine, ended);
        }
        match ended.ending {
            Ending::Stopped { .. } => self.preemptions = self.preemptions.wrapping_add(1),
            Ending::Failed(_) => self.chip.check_errors(self.now),
            _ => {}
        }
        let (finished, charged) = match &ended.work {
            Work::Job(entry) => (self.retire_job(engine, entry, ended), ended.charged),
            Work::RunList(list) => {
                self.follow_rings();
                let loss = self.cause_of_loss();
                let clients =
                    (self.rings).end(self.now, list, &ended.ending, loss, &mut self.queues);
                // A shared run list is one client to the policy, yet must get the shares of all the
                // clients that have work in it.
                let finished = matches!(ended.ending, Ending::Done(_));
                (finished, ended.charged.share(clients))
            }
        };
        (self.queues.policy(ended.work.kind())).retire(self.now, engine, charged, finished);
    }

    /// Acts on how a job's entry has ended, and returns whether the job has succeeded.
    fn retire_job(&mut self, engine: EngineIndex, entry: &JobEntry, ended: &Ended<Work>) -> bool {
        let id = entry.queue;
        let Some(queue) = self.queues.update(id) else {
            return false;
        };
        self.usage.book_ended(self.now, engine, queue, ended.used);
        queue.end_job_entry(ended);
        match ended.ending {
            _ if queue.is_banned() => {}
            Ending::Skipped => {}
            // A job cannot have run before the one that it follows has succeeded.
            _ if !queue.is_oldest(entry.seqno) => queue.ban(Cause::DeviceError.into()),
            Ending::Done(_) => {
                self.queues.end_job(id);
                return true;
            }
            Ending::Stopped { command } => {
                if let Some(hang) = recovery::check_stopped(engine, entry, ended.charged, command) {
                    let (chip, queues) = (&mut self.chip, &mut self.queues);
                    (self.recovery).hang(self.now, &self.tuning, chip, queues, &hang);
                }
            }
            Ending::Faulted(trap) => self.queues.fault(id, trap.into(), true),
            Ending::Failed(trap) => {
                queue.trace_fault(trap.into());
                queue.ban(trap.into());
            }
            Ending::Lost { command } => {
                let failure = Failure::at(self.cause_of_loss(), command);
                self.queues.ban(id, failure);
            }
            Ending::Nonsense => queue.ban(Cause::DeviceError.into()),
        }
        false
    }
}
