// SPDX-License-Identifier: MIT

//! A command on its way from its queue to its end.
//!
//! A command goes to the device as soon as each event that it waits for is complete, or is itself a
//! job on that device. Those jobs become its dependencies, so the host is not asked again. Otherwise
//! it is held here, among the followers of the event in its way. So the driver never sees a user
//! event, and no fence waits for one. It may then have to wait for a place in a [`Quota`].
//!
//! One thread at a time owns a command, and no thread holds two events' locks.

use std::collections::VecDeque;

use libvnpu::{Cause, Engine, Error};
use opencl_sys::*;

use crate::event::Event;
use crate::now;
use crate::object::Ref;
use crate::printing::Printer;
use crate::queue::Queue;
use crate::quota::Quota;
use crate::work::Work;

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    New,
    /// Its job was cancelled by another's failure. It runs again if all that it waits for succeeds.
    Cancelled,
    /// Its job has succeeded. It ends after those that it waited for, as programs expect.
    Done,
}

pub struct Command {
    pub event: Ref<Event>,
    pub queue: Ref<Queue>,
    /// Its place in the queue.
    pub number: u64,
    pub waits: Vec<Ref<Event>>,
    pub work: Work,
    stage: Stage,
    /// How many of `waits` are out of its way.
    passed: usize,
    /// The jobs of those, if they were not complete.
    pub dependencies: Vec<libvnpu::Event>,
    /// When the last of the complete ones ended.
    earliest: u64,
    /// In how many of its [`quotas`] it has a place, or is waiting for one.
    places: usize,
}

/// The quotas in which a command needs a place to go to the device. All commands take them in this
/// order, so one that holds the last is with the device, and will give all of them back.
fn quotas<'a>(queue: &'a Queue, work: &Work) -> impl Iterator<Item = &'a Quota> + use<'a> {
    let log = work.printer.as_ref().map(|_| &queue.logs.quota);
    [&queue.member().jobs].into_iter().chain(log)
}

/// Takes commands as far as they go, and then those that this frees. A loop, as chains can be long.
pub fn advance_all(mut ready: VecDeque<Command>) {
    while let Some(command) = ready.pop_front() {
        command.advance(&mut ready);
    }
}

impl Command {
    pub fn new(
        event: Ref<Event>,
        queue: Ref<Queue>,
        number: u64,
        waits: Vec<Ref<Event>>,
        work: Work,
    ) -> Self {
        Self {
            event,
            queue,
            number,
            waits,
            work,
            stage: Stage::New,
            passed: 0,
            dependencies: Vec::new(),
            earliest: 0,
            places: 0,
        }
    }

    pub fn engine(&self) -> Engine {
        self.work
            .list
            .as_ref()
            .map_or(Engine::Copy, |(engine, _)| *engine)
    }

    /// Whether the device can keep it behind the job of `event`.
    fn can_depend_on(&self, event: &Event) -> bool {
        let needs_cpu = self.work.list.is_none() && self.work.on_cpu.is_some();
        let is_beside = event
            .queue
            .as_ref()
            .is_some_and(|queue| queue.place == self.queue.place);
        self.stage == Stage::New && !needs_cpu && is_beside
    }

    fn advance(mut self, ready: &mut VecDeque<Self>) {
        while let Some(event) = self.waits.get(self.passed).cloned() {
            let mut state = event.state();
            match (state.status, &state.job) {
                (..CL_COMPLETE, _) => {
                    drop(state);
                    return self.end(Err(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST), ready);
                }
                (CL_COMPLETE, _) => self.earliest = self.earliest.max(state.times.ended),
                (_, Some(job)) if self.can_depend_on(&event) => self.dependencies.push(job.clone()),
                _ => return state.followers.push(self),
            }
            self.passed += 1;
        }
        if self.stage == Stage::Done {
            self.conclude(ready)
        } else if self.work.list.is_some() || !self.dependencies.is_empty() {
            self.submit(ready)
        } else {
            self.run_on_cpu(ready)
        }
    }

    fn submit(mut self, ready: &mut VecDeque<Self>) {
        let queue = self.queue.clone();
        for quota in quotas(&queue, &self.work).skip(self.places) {
            self.places += 1;
            match quota.take(self) {
                Some(command) => self = command,
                None => return,
            }
        }
        if let Some(printer) = &mut self.work.printer {
            match printer.begin(queue.vm(), &queue.logs) {
                Ok(list) => self.work.list = Some((Engine::Compute, list)),
                Err(error) => return self.fail(error, ready),
            }
        }
        match queue.lanes.submit(self) {
            Ok(news) => news.tell(ready),
            Err((command, error)) => command.fail(error, ready),
        }
    }

    /// Passes its places in the quotas on to the commands that wait for them.
    fn leave_quotas(&mut self, ready: &mut VecDeque<Self>) {
        self.work.printer.iter_mut().for_each(Printer::abandon);
        let held = quotas(&self.queue, &self.work).take(std::mem::take(&mut self.places));
        ready.extend(held.filter_map(Quota::give_back));
    }

    /// What is left to do between the end of the work and that of the event.
    fn finish_work(&mut self) -> libvnpu::Result<()> {
        if let Some(printer) = &mut self.work.printer {
            printer.finish(&self.queue.logs)?;
        }
        (self.work.shown.iter()).try_for_each(|buffer| buffer.sync_for_cpu(0, 0))
    }

    fn run_on_cpu(mut self, ready: &mut VecDeque<Self>) {
        let started = now();
        let done = self.work.on_cpu.take().map_or(Ok(()), |task| task());
        match done.and_then(|()| self.finish_work()) {
            Ok(()) => self.end(Ok([started, now()]), ready),
            Err(error) => self.fail(error, ready),
        }
    }

    fn conclude(mut self, ready: &mut VecDeque<Self>) {
        let finished = self.finish_work();
        // A marker takes no time, and comes as early as it can.
        let stamps = self.work.stamps.as_ref();
        match finished.and_then(|()| stamps.map_or(Ok([0; 2]), |stamps| stamps.read())) {
            Ok(times) => self.end(Ok(times), ready),
            Err(error) => self.fail(error, ready),
        }
    }

    /// Goes on once the job has ended. `is_first_failure` says that no job before it on its lane
    /// has failed.
    pub fn land(mut self, outcome: libvnpu::Result<()>, is_first_failure: bool) {
        (self.passed, self.dependencies) = (0, Vec::new());
        let cause = match &outcome {
            Err(error @ Error::Failed(failure)) if !error.is_device_lost() => {
                Some(if is_first_failure {
                    failure.cause
                } else {
                    Cause::Dependency
                })
            }
            _ => None,
        };
        self.stage = match (outcome, cause) {
            (Ok(()), _) => Stage::Done,
            (_, Some(Cause::Dependency)) => Stage::Cancelled,
            (_, Some(Cause::ReadUnmapped | Cause::WriteUnmapped)) if self.work.on_cpu.is_some() => {
                self.work.list = None;
                Stage::Cancelled
            }
            (Err(error), _) => {
                let mut ready = VecDeque::new();
                self.fail(error, &mut ready);
                return advance_all(ready);
            }
        };
        let mut ready = VecDeque::new();
        if self.stage == Stage::Cancelled {
            self.event.state().job = None;
            self.leave_quotas(&mut ready);
        }
        ready.push_front(self);
        advance_all(ready);
    }

    fn fail(self, error: Error, ready: &mut VecDeque<Self>) {
        self.queue.context.report(error);
        self.end(Err(CL_OUT_OF_RESOURCES), ready);
    }

    /// Ends the event, with the times at which the work started and ended, or with an error.
    pub fn end(mut self, outcome: Result<[u64; 2], cl_int>, ready: &mut VecDeque<Self>) {
        self.leave_quotas(ready);
        let Self {
            event,
            queue,
            number,
            earliest,
            work,
            waits,
            ..
        } = self;
        // First, so that what the program has released is gone by the time that a wait returns.
        drop((work, waits));
        let status = outcome.err().unwrap_or(CL_COMPLETE);
        let [started, ended] = outcome.unwrap_or_default();
        let news = queue.retire(number, status, || {
            event.update(|state| {
                let (times, length) = (&mut state.times, ended.saturating_sub(started));
                if state.status == CL_QUEUED {
                    times.submitted = started.max(times.queued);
                }
                // The chip's clock is only roughly tied to the CPU's. Keep the length and the order.
                let latest = now().saturating_sub(length);
                times.started = started.min(latest).max(times.submitted).max(earliest);
                times.ended = times.started + length;
                state.status = status;
            })
        });
        news.tell(ready);
    }
}
