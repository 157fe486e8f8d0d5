// SPDX-License-Identifier: GPL-2.0

//! A VM's bind queues, where binds wait for fences.

use super::{bind::Bind, BIND_QUEUES};
use crate::scheduler::{RemovalWatch, Scheduler};
use accel::{
    fence::{DriverFence, Fence, FenceContext, Names, Signalling},
    fifo::{Fifo, Item},
    job_queue::{Job, JobQueue},
    work::{Class, Worker},
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{aref::ARef, Arc, Mutex, MutexGuard},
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
    fences: FenceContext,
    seqno: u64,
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
            fences: FenceContext::new::<BindFences>(),
            seqno: 0,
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

/// The bind queues of one VM.
#[pin_data]
pub(super) struct Queues {
    #[pin]
    slots: Mutex<Slots>,
}

impl Queues {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            slots <- new_mutex!(Some(Default::default()), "vnpu bind order"),
        })
    }

    /// Takes the next place in queue `index`, and returns the fence that goes with it.
    pub(super) fn next(
        &self,
        index: usize,
        scheduler: &Arc<Scheduler>,
    ) -> Result<(Turn<'_>, DriverFence)> {
        let mut turn = Turn {
            slots: self.slots.lock(),
            index,
        };
        let queue = match turn.slot().ok_or(ENOENT)? {
            Some(queue) => queue,
            empty => empty.insert(Queue::new(scheduler)?),
        };
        // A number is used up even if the bind then fails, since its fence has been cancelled.
        queue.seqno = queue.seqno.wrapping_add(1);
        let fence = queue.fences.create(queue.seqno)?;
        Ok((turn, fence))
    }

    /// Waits for the binds that are in queue `index` now, unless a signal comes first.
    pub(super) fn drain(&self, index: usize) -> Result {
        let slots = self.slots.lock();
        let last = (slots.as_ref()).and_then(|slots| slots.get(index)?.as_ref()?.last.clone());
        drop(slots);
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
    slots: MutexGuard<'a, Slots>,
    index: usize,
}

impl Turn<'_> {
    fn slot(&mut self) -> Option<&mut Option<Queue>> {
        (*self.slots).as_mut()?.get_mut(self.index)
    }

    pub(super) fn push(&mut self, job: Item<Job<Bind>>) {
        if let Some(Some(queue)) = self.slot() {
            queue.last = job.fence().map(ARef::from);
            if let Some(jobs) = &mut *queue.shared.lock() {
                jobs.waiting.push(job);
            }
            Worker::queue(&queue.runner);
        }
    }
}
