// SPDX-License-Identifier: GPL-2.0

//! A VM's bind queues, where binds wait for fences.

use super::{bind::Bind, BIND_QUEUES};
use crate::scheduler::{RemovalWatch, Scheduler};
use accel::{
    fence::{DriverFence, Fence, FenceContext, Names, Signalling},
    fifo::{Fifo, Item},
    job_queue::{Job, JobQueue},
    mutex::{Killable, KillableGuard},
    new_killable,
    work::{Class, Worker},
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{aref::ARef, Arc, Mutex},
};

struct BindFences;

impl Names for BindFences {
    const DRIVER: &'static CStr = c"vnpu";
    const TIMELINE: &'static CStr = c"bind";
}

struct Jobs {
    waiting: JobQueue<Bind>,
    /// Dropping a bind takes locks that signalling must not, so `cleaner` does it.
    done: Fifo<Job<Bind>>,
    cleaner: Arc<Worker>,
    removal: RemovalWatch,
}

/// The side of a queue that its workers share. Emptying it closes the queue, and lets go of them.
type Shared = Mutex<Option<Jobs>>;

fn run(shared: &Shared) {
    // The lock is dropped between binds, so that a long queue does not hold up its submitter.
    while let Some(jobs) = &mut *shared.lock() {
        let gone = jobs.removal.is_gone();
        let ready = gone || jobs.waiting.poll(1, |_| true) > 0;
        let Some(mut job) = ready.then(|| jobs.waiting.pop()).flatten() else {
            return;
        };
        let result = if gone { Err(ENODEV) } else { job.data.apply() };
        job.signal(result);
        jobs.done.push(job);
        Worker::queue(&jobs.cleaner);
    }
}

fn clean(shared: &Shared) {
    let done = (*shared.lock())
        .as_mut()
        .map(|jobs| core::mem::take(&mut jobs.done));
    drop(done);
}

struct Queue {
    shared: Arc<Shared>,
    runner: Arc<Worker>,
    /// The fence of the newest bind.
    last: Option<ARef<Fence>>,
}

impl Queue {
    fn new(scheduler: &Arc<Scheduler>) -> Result<Self> {
        let shared = Arc::pin_init(new_mutex!(None, "vnpu bind queue"), GFP_KERNEL_ACCOUNT)?;
        let worker = |class, body: fn(&Shared)| {
            let shared = shared.clone();
            Worker::new(class, move || body(&shared))
        };
        let runner = worker(Class::Signalling, run)?;
        let jobs = Jobs {
            waiting: JobQueue::new(runner.clone())?,
            done: Fifo::default(),
            cleaner: worker(Class::Background, clean)?,
            removal: RemovalWatch::new(scheduler, runner.clone())?,
        };
        *shared.lock() = Some(jobs);
        Ok(Self {
            shared,
            runner,
            last: None,
        })
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        let Some(mut jobs) = self.shared.lock().take() else {
            return;
        };
        // All the fences signal before any bind is dropped: that needs a reservation lock, whose
        // holder may be waiting for one of them.
        let _section = Signalling::begin();
        while let Some(mut job) = jobs.waiting.pop() {
            job.signal(Err(ECANCELED));
            jobs.done.push(job);
        }
    }
}

/// Each queue is made when it is first used. `None` once the VM is closed.
type Slots = Option<[Option<Queue>; BIND_QUEUES as usize]>;

/// Where one queue's fences come from.
struct Numbering {
    fences: FenceContext,
    seqno: u64,
}

/// The bind queues of one VM.
#[pin_data]
pub(super) struct Queues {
    /// Held from the choice of a bind's sequence number until the bind is queued. User memory is
    /// touched meanwhile, so closing the VM must not need this lock.
    #[pin]
    order: Killable<[Option<Numbering>; BIND_QUEUES as usize]>,
    #[pin]
    slots: Mutex<Slots>,
}

impl Queues {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            order <- new_killable!(Default::default(), "vnpu bind order"),
            slots <- new_mutex!(Some(Default::default()), "vnpu bind queues"),
        })
    }

    /// Calls `visit` on the slot of queue `index`. Fails with `ENOENT` if the VM is closed.
    fn with_slot<R>(&self, index: usize, visit: impl FnOnce(&mut Option<Queue>) -> R) -> Result<R> {
        let mut slots = self.slots.lock();
        let slot = (*slots).as_mut().and_then(|slots| slots.get_mut(index));
        slot.map(visit).ok_or(ENOENT)
    }

    /// Takes the next place in queue `index`, and returns the fence that goes with it.
    pub(super) fn next(
        &self,
        index: usize,
        scheduler: &Arc<Scheduler>,
    ) -> Result<(Turn<'_>, DriverFence)> {
        let mut order = self.order.lock()?;
        let numbering = match order.get_mut(index).ok_or(EINVAL)? {
            Some(numbering) => numbering,
            unused => {
                let mut queue = Some(Queue::new(scheduler)?);
                self.with_slot(index, |slot| *slot = queue.take())?;
                let fences = FenceContext::new::<BindFences>();
                unused.insert(Numbering { fences, seqno: 0 })
            }
        };
        // A number is used up even if the bind then fails, since its fence has been cancelled.
        numbering.seqno = numbering.seqno.wrapping_add(1);
        let fence = numbering.fences.create(numbering.seqno)?;
        let turn = Turn {
            queues: self,
            index,
            _order: order,
        };
        Ok((turn, fence))
    }

    /// Waits for the binds that are in queue `index` now, unless a signal comes first.
    pub(super) fn drain(&self, index: usize) -> Result {
        let last = self.with_slot(index, |slot| slot.as_ref()?.last.clone())?;
        last.map_or(Ok(()), |fence| fence.wait())
    }

    /// Cancels the binds that still wait, and refuses new ones.
    pub(super) fn close(&self) {
        let slots = self.slots.lock().take();
        drop(slots);
    }
}

/// The right to add the next bind to one queue.
pub(super) struct Turn<'a> {
    queues: &'a Queues,
    index: usize,
    _order: KillableGuard<'a, [Option<Numbering>; BIND_QUEUES as usize]>,
}

impl Turn<'_> {
    /// Queues `job`. If the VM has been closed meanwhile, this cancels the job and hands it back,
    /// for the caller to drop once it holds no reservation lock.
    #[must_use]
    pub(super) fn push(&self, job: Item<Job<Bind>>) -> Option<Item<Job<Bind>>> {
        let mut slots = self.queues.slots.lock();
        if let Some(Some(queue)) = (*slots).as_mut().and_then(|it| it.get_mut(self.index)) {
            if let Some(jobs) = &mut *queue.shared.lock() {
                queue.last = job.fence().map(ARef::from);
                jobs.waiting.push(job);
                Worker::queue(&queue.runner);
                return None;
            }
        }
        let mut job = job;
        job.signal(Err(ECANCELED));
        Some(job)
    }
}
