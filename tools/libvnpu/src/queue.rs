// SPDX-License-Identifier: MIT

//! Queues, which run command lists in order.

use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;

use crate::command::Command;
use crate::context::{no_events, Context, Order};
use crate::{check, sys, CommandList, Error, Event, Result, RingState, Vm};

/// A kind of engine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u32)]
pub enum Engine {
    /// Runs every command.
    #[default]
    Compute = sys::DRM_VNPU_ENGINE_COMPUTE,
    /// Runs the commands that only move bytes.
    Copy = sys::DRM_VNPU_ENGINE_COPY,
}

/// How a queue competes for the engines.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u32)]
pub enum Priority {
    /// Keeps only a small share while others have work.
    Low = sys::DRM_VNPU_PRIORITY_LOW,
    /// The default.
    #[default]
    Normal = sys::DRM_VNPU_PRIORITY_NORMAL,
    /// Preempts normal work. It needs `CAP_SYS_NICE`.
    High = sys::DRM_VNPU_PRIORITY_HIGH,
    /// Preempts all other work. It needs `CAP_SYS_NICE`.
    Realtime = sys::DRM_VNPU_PRIORITY_REALTIME,
}

/// How [`Vm::queue_with`] makes a queue.
#[derive(Clone, Copy, Debug, Default)]
pub struct QueueOptions {
    /// The kind of engine that runs its jobs.
    pub engine: Engine,
    /// How it competes with other queues.
    pub priority: Priority,
    /// Whether it may launch kernels, which takes a larger save area.
    pub kernels: bool,
    /// Whether it is a user queue, which needs a faulting VM. A submit is then stores to a ring and
    /// a doorbell, with no system call unless the ring is full or the chip asks to be woken.
    ///
    /// Only waits report its failure. It is ordered against other queues by the commands
    /// `WriteValue` and `WaitValue`, not by events.
    pub user: bool,
}

/// Runs command lists one after another.
///
/// The first job that fails ends the queue: its later jobs are cancelled, and every later wait or
/// submit returns that failure. Unfinished work is cancelled once the queue and all its events have
/// been dropped.
#[derive(Clone, Debug)]
pub struct Queue {
    context: Arc<Context>,
    options: QueueOptions,
}

impl Vm {
    /// Makes a compute queue of normal priority.
    pub fn queue(&self) -> Result<Queue> {
        self.queue_with(QueueOptions::default())
    }

    /// Makes a queue.
    pub fn queue_with(&self, options: QueueOptions) -> Result<Queue> {
        let context = Arc::new(Context::new(self, options)?);
        Ok(Queue { context, options })
    }
}

impl Queue {
    /// Starts `list` after the queue's earlier work.
    pub fn submit(&self, list: &CommandList) -> Result<Event> {
        self.submit_all(&[list], &[])
    }

    /// Starts `list` after the queue's earlier work and after `events`, without waiting here.
    ///
    /// If an event of the same [`Device`](crate::Device) fails, so does the list, without running.
    /// Other events only order the work, and their own waits tell whether they failed.
    pub fn submit_after(&self, list: &CommandList, events: &[&Event]) -> Result<Event> {
        self.submit_all(&[list], events)
    }

    /// Submits `lists` in one call, as [`Queue::submit_after`] does. With no lists, the event just
    /// marks this place in the queue.
    pub fn submit_all(&self, lists: &[&CommandList], events: &[&Event]) -> Result<Event> {
        self.vm().device().check_process()?;
        lists.iter().try_for_each(|list| self.check(list))?;
        if let ([first, rest @ ..], true) = (lists, lists.len() > 1 && check::is_on()) {
            // The rehearsal of a launch needs the results of the lists before it.
            let first = self.submit_after(first, events);
            return rest.iter().try_fold(first?, |_, list| self.submit(list));
        }
        let mut order = Order::default();
        let mut sync_files = Vec::new();
        for event in events {
            match event.job() {
                Some((context, _)) if context.device().is_inherited() => {
                    return Err(Error::Inherited);
                }
                Some((context, seqno)) if context.has_succeeded(seqno) => {}
                Some((context, _)) if Arc::ptr_eq(context, &self.context) => {}
                Some((context, _)) if context.ring.is_some() => return Err(no_events()),
                Some((context, _)) if context.vm.space.faulting && !self.vm().space.faulting => {
                    let reason = "a resident VM's work cannot wait for a faulting VM's, which has \
                                  no time limit; wait for the event first";
                    return Err(Error::Invalid(reason.into()));
                }
                Some((context, seqno)) if context.device().is(self.context.device()) => {
                    order.dependencies.push(sys::drm_vnpu_dependency {
                        context: context.handle,
                        seqno,
                        pad: 0,
                    });
                }
                _ => sync_files.push(event.sync_file()?),
            }
        }
        order
            .waits
            .extend(sync_files.iter().map(|file| sys::drm_vnpu_sync {
                kind: sys::DRM_VNPU_SYNC_FILE,
                handle: file.as_raw_fd() as u32,
                ..Default::default()
            }));
        if let Some(script) = lists.first().and_then(|list| list.script()) {
            script.follow(self, events, &self.context.stage)?;
        }
        let lists = lists
            .iter()
            .map(|list| list.with_local(&self.context.local));
        let lists = lists.collect::<Result<Vec<_>>>()?;
        self.start(&Vec::from_iter(lists.iter().map(|list| &**list)), order)
    }

    /// Records `commands`, runs them, and waits for them.
    pub fn run(&self, commands: &[Command]) -> Result<()> {
        self.submit(&self.vm().record(commands)?)?.wait()
    }

    /// Adds one to `eventfd` when the work submitted so far has ended, for programs that poll. The
    /// event then tells how it went. Unlike a sync_file, this also works in a faulting VM.
    pub fn notify(&self, eventfd: impl AsFd) -> Result<Event> {
        self.vm().device().check_process()?;
        let mut order = Order::default();
        order.signals.push(sys::drm_vnpu_sync {
            kind: sys::DRM_VNPU_SYNC_EVENTFD,
            flags: sys::DRM_VNPU_SYNC_SIGNAL,
            handle: eventfd.as_fd().as_raw_fd() as u32,
            ..Default::default()
        });
        self.start(&[], order)
    }

    /// Waits for all the work submitted so far.
    pub fn finish(&self) -> Result<()> {
        self.vm().device().check_process()?;
        self.context
            .wait(self.context.submitted(), i64::MAX)
            .map(drop)
    }

    /// The queue's state, its engine time, and the counters of its last job.
    pub fn status(&self) -> Result<sys::drm_vnpu_context_query> {
        self.context.query()
    }

    /// A user queue's ring and doorbell, as they are now.
    pub fn ring(&self) -> Option<RingState> {
        self.context.ring.as_ref()?.state().ok()
    }

    /// The VM that the queue's commands use.
    pub fn vm(&self) -> &Vm {
        &self.context.vm
    }

    /// The kernel's handle of the context, for use with [`sys`]. A queue that takes jobs that way
    /// can take no more through the library.
    pub fn handle(&self) -> u32 {
        self.context.handle
    }

    /// The end of the work submitted so far. The event can only be waited for.
    pub(crate) fn latest(&self) -> Event {
        Event::of_job(self.context.clone(), self.context.submitted(), None)
    }

    fn check(&self, list: &CommandList) -> Result<()> {
        let reason = match list.computes() {
            _ if !Arc::ptr_eq(&list.vm().space, &self.vm().space) => {
                "the command list was recorded in another VM than the queue's".into()
            }
            Some(name) if self.options.engine == Engine::Copy => {
                format!("a copy engine cannot run {name}; submit it to a compute queue")
            }
            Some("Launch") if !self.options.kernels => {
                "a launch needs a queue that was made with `kernels`".into()
            }
            _ => return Ok(()),
        };
        Err(Error::Invalid(reason))
    }

    fn start(&self, lists: &[&CommandList], order: Order) -> Result<Event> {
        let (seqno, fence) = self.context.submit(lists, order)?;
        Ok(Event::of_job(self.context.clone(), seqno, fence))
    }
}
