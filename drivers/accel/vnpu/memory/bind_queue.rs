// SPDX-License-Identifier: GPL-2.0

//! A VM's bind queues, in which binds wait for fences and then run in order.
//!
//! Each queue has two workers. The runner applies the binds that are ready and signals their
//! fences, so it may neither allocate nor take a reservation lock. Freeing a bind takes reservation
//! locks, so the runner leaves that to the cleaner.

use super::{bind::Bind, BIND_QUEUES};
use crate::chip::{RemovalWatch, Status};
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

/// The binds of one queue.
struct Binds {
    waiting: JobQueue<Bind>,
    /// Those whose fences have signalled, for `cleaner` to free.
    done: Fifo<Job<Bind>>,
    cleaner: Arc<Worker>,
    /// Queues the runner when the device goes, so that the waiting binds fail at once.
    removal: RemovalWatch,
}

/// The part of a queue that its workers use. The workers and the [`Binds`] hold each other, so
/// closing the queue sets this to `None`, which frees them.
type Shared = Mutex<Option<Binds>>;

/// The runner: applies each bind that is ready, and signals its fence.
fn run(shared: &Shared) {
    // The lock is dropped between binds, so that a long queue does not hold up its submitter.
    while let Some(binds) = &mut *shared.lock() {
        let gone = binds.removal.is_gone();
        let ready = gone || binds.waiting.poll(1, |_| true) > 0;
        let Some(mut job) = ready.then(|| binds.waiting.pop()).flatten() else {
            return;
        };
        let result = if gone { Err(ENODEV) } else { job.data.apply() };
        job.signal(result);
        binds.done.push(job);
        Worker::queue(&binds.cleaner);
    }
}

/// The cleaner: frees the binds that have run, with no lock held.
fn clean(shared: &Shared) {
    let done = (*shared.lock())
        .as_mut()
        .map(|binds| core::mem::take(&mut binds.done));
    drop(done);
}

/// One queue. Dropping it cancels the binds that still wait.
struct BindQueue {
    shared: Arc<Shared>,
    runner: Arc<Worker>,
    /// The fence of the newest bind.
    last: Option<ARef<Fence>>,
}

impl BindQueue {
    fn new(status: &Arc<Status>) -> Result<Self> {
        let shared = Arc::pin_init(new_mutex!(None, "vnpu bind queue"), GFP_KERNEL_ACCOUNT)?;
        let worker = |class, body: fn(&Shared)| {
            let shared = shared.clone();
            Worker::new(class, move || body(&shared))
        };
        let runner = worker(Class::Signalling, run)?;
        let binds = Binds {
            waiting: JobQueue::new(runner.clone())?,
            done: Fifo::default(),
            cleaner: worker(Class::Background, clean)?,
            removal: RemovalWatch::new(status, runner.clone())?,
        };
        *shared.lock() = Some(binds);
        Ok(Self {
            shared,
            runner,
            last: None,
        })
    }
}

impl Drop for BindQueue {
    fn drop(&mut self) {
        let Some(mut binds) = self.shared.lock().take() else {
            return;
        };
        // Signal all the fences before freeing any bind. Freeing one takes a reservation lock,
        // whose holder may be waiting for the fence of a later bind.
        let _section = Signalling::begin();
        while let Some(mut job) = binds.waiting.pop() {
            job.signal(Err(ECANCELED));
            binds.done.push(job);
        }
    }
}

/// A VM's queues, each of which is made when it is first used. `None` once the VM is closed.
type Slots = Option<[Option<BindQueue>; BIND_QUEUES as usize]>;

/// The fence context of one queue, and the sequence number of its newest fence.
struct Numbering {
    fences: FenceContext,
    seqno: u64,
}

/// The bind queues of one VM.
#[pin_data]
pub(super) struct BindQueues {
    /// Held from the choice of a bind's sequence number until the bind is queued. User memory is
    /// touched meanwhile, so closing the VM must not need this lock.
    #[pin]
    order: Killable<[Option<Numbering>; BIND_QUEUES as usize]>,
    #[pin]
    slots: Mutex<Slots>,
}

impl BindQueues {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            order <- new_killable!(Default::default(), "vnpu bind order"),
            slots <- new_mutex!(Some(Default::default()), "vnpu bind queues"),
        })
    }

    /// Calls `visit` on the slot of queue `index`. Fails with `ENOENT` if the VM is closed.
    fn with_slot<R>(
        &self,
        index: usize,
        visit: impl FnOnce(&mut Option<BindQueue>) -> R,
    ) -> Result<R> {
        let mut slots = self.slots.lock();
        let slot = (*slots).as_mut().and_then(|slots| slots.get_mut(index));
        slot.map(visit).ok_or(ENOENT)
    }

    /// Makes the fence of the next bind in queue `index`. No other bind can be queued in this VM
    /// until the returned [`Enqueuer`] has been dropped.
    pub(super) fn next(
        &self,
        index: usize,
        status: &Arc<Status>,
    ) -> Result<(Enqueuer<'_>, DriverFence)> {
        let mut order = self.order.lock()?;
        let numbering = match order.get_mut(index).ok_or(EINVAL)? {
            Some(numbering) => numbering,
            unused => {
                let mut queue = Some(BindQueue::new(status)?);
                self.with_slot(index, |slot| *slot = queue.take())?;
                let fences = FenceContext::new::<BindFences>();
                unused.insert(Numbering { fences, seqno: 0 })
            }
        };
        // The number is not reused if the bind fails later, since dropping the fence signals it.
        numbering.seqno = numbering.seqno.wrapping_add(1);
        let fence = numbering.fences.create(numbering.seqno)?;
        let enqueuer = Enqueuer {
            queues: self,
            index,
            _order: order,
        };
        Ok((enqueuer, fence))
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

/// Holds the bind order lock, so that binds enter a queue in the order of their fences.
pub(super) struct Enqueuer<'a> {
    queues: &'a BindQueues,
    index: usize,
    _order: KillableGuard<'a, [Option<Numbering>; BIND_QUEUES as usize]>,
}

impl Enqueuer<'_> {
    /// Queues `job`. If the VM has been closed meanwhile, this cancels the job and hands it
    /// back, for the caller to drop once it holds no reservation lock.
    #[must_use]
    pub(super) fn push(&self, job: Item<Job<Bind>>) -> Option<Item<Job<Bind>>> {
        let mut slots = self.queues.slots.lock();
        if let Some(Some(queue)) = (*slots).as_mut().and_then(|it| it.get_mut(self.index)) {
            if let Some(binds) = &mut *queue.shared.lock() {
                queue.last = job.fence().map(ARef::from);
                binds.waiting.push(job);
                Worker::queue(&queue.runner);
                return None;
            }
        }
        let mut job = job;
        job.signal(Err(ECANCELED));
        Some(job)
    }
}
