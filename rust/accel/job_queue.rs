// SPDX-License-Identifier: GPL-2.0

//! Jobs that run in order, each once the fences that it waits for have signalled.
//!
//! The queue only says how many jobs are ready. It has no lock or thread of its own, and a job
//! stays in it while it runs, so a driver can take a job back from the hardware as often as it
//! likes. Everything is allocated by [`Job::new`]; from [`JobQueue::push`] on nothing can fail.
//!
//! # Examples
//!
//! Jobs that each consist of the address of their commands. The driver holds its own lock
//! throughout.
//!
//! ```
//! use accel::{
//!     fence::{DriverFence, Fence},
//!     fifo::Item,
//!     job_queue::{Job, JobQueue, Waits},
//! };
//!
//! /// This allocates, so it runs before the lock is taken.
//! fn prepare(commands: u64, after: &Fence, own: DriverFence) -> Result<Item<Job<u64>>> {
//!     let mut waits = Waits::default();
//!     waits.add(after.into())?;
//!     Job::new(commands, waits, Some(own))
//! }
//!
//! /// Call this after each `push`, at the end of each job, and from the queue's worker.
//! fn next_to_run(queue: &mut JobQueue<u64>) -> Option<u64> {
//!     let ready = queue.poll(1, |_| true);
//!     queue.iter_mut().take(ready).next().copied()
//! }
//!
//! fn at_end_of_job(queue: &mut JobQueue<u64>, result: Result) {
//!     if let Some(mut job) = queue.pop() {
//!         job.signal(result);
//!     }
//! }
//! ```

use crate::{
    fence::{DriverFence, Fence, Watch},
    fifo::{Fifo, Item},
    work::Worker,
};
use kernel::{
    prelude::*,
    sync::{aref::ARef, Arc},
};

/// The fences that a job waits for. They are boxed, because most jobs have none, and a small job is
/// quicker to make and to free.
#[derive(Default)]
pub struct Waits(Option<KBox<Fences>>);

#[derive(Default)]
struct Fences {
    all: KVVec<ARef<Fence>>,
    /// How many are known to have signalled. They are released only with the job, because what
    /// another driver does on the release of a fence may not be fit for a signalling section.
    passed: usize,
}

impl Waits {
    /// Adds `fence`. Of a run of fences from one timeline, only the latest is kept.
    pub fn add(&mut self, fence: ARef<Fence>) -> Result {
        let fences = match &mut self.0 {
            Some(fences) => fences,
            none => none.insert(KBox::new(Fences::default(), GFP_KERNEL_ACCOUNT)?),
        };
        match fences.all.last_mut() {
            Some(last) if fence.implies(last) => *last = fence,
            _ => fences.all.push(fence, GFP_KERNEL_ACCOUNT)?,
        }
        Ok(())
    }

    #[inline]
    fn poll(&mut self, watch: &mut Watch) -> bool {
        let Some(fences) = &mut self.0 else {
            return true;
        };
        while let Some(fence) = fences.all.get(fences.passed) {
            if !watch.poll(fence) {
                return false;
            }
            fences.passed = fences.passed.wrapping_add(1);
        }
        true
    }
}

/// A driver's job, with its fences.
pub struct Job<T> {
    /// The driver's part.
    pub data: T,
    waits: Waits,
    fence: Option<DriverFence>,
}

impl<T> Job<T> {
    /// Makes a job that waits for `waits`, and whose end signals `fence`.
    #[inline(always)]
    pub fn new(data: T, waits: Waits, fence: Option<DriverFence>) -> Result<Item<Self>> {
        Item::new(Self { data, waits, fence })
    }

    /// The job's own fence, until it is signalled.
    pub fn fence(&self) -> Option<&Fence> {
        self.fence.as_ref().map(DriverFence::fence)
    }

    /// The fences that the job waits for.
    pub fn waits(&self) -> &[ARef<Fence>] {
        self.waits.0.as_ref().map_or(&[], |fences| &fences.all)
    }

    /// Signals the job's fence.
    pub fn signal(&mut self, result: Result) {
        if let Some(fence) = self.fence.take() {
            fence.signal(result);
        }
    }
}

/// The unfinished jobs of one timeline.
pub struct JobQueue<T> {
    watch: Watch,
    jobs: Fifo<Job<T>>,
}

impl<T> JobQueue<T> {
    /// Makes a queue that queues `worker` when [`JobQueue::poll`] may have a new answer.
    pub fn new(worker: Arc<Worker>) -> Result<Self> {
        Ok(Self {
            watch: Watch::new(worker)?,
            jobs: Fifo::default(),
        })
    }

    /// Whether it holds no job.
    pub fn is_empty(&self) -> bool {
        self.jobs.is_empty()
    }

    /// Adds the newest job.
    pub fn push(&mut self, job: Item<Job<T>>) {
        self.jobs.push(job);
    }

    /// Counts the oldest jobs that are ready, up to `most`. A job is ready if `admit` says so, and
    /// its fences have signalled.
    pub fn poll(&mut self, most: usize, mut admit: impl FnMut(&mut T) -> bool) -> usize {
        let jobs = self.jobs.iter_mut().take(most);
        jobs.map(|job| admit(&mut job.data) && job.waits.poll(&mut self.watch))
            .take_while(|&ready| ready)
            .count()
    }

    /// The jobs' data, oldest first.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.jobs.iter().map(|job| &job.data)
    }

    /// The jobs' data, oldest first, to be changed.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.jobs.iter_mut().map(|job| &mut job.data)
    }

    /// Takes the oldest job out, ready or not.
    pub fn pop(&mut self) -> Option<Item<Job<T>>> {
        self.jobs.pop()
    }
}

#[cfg(CONFIG_KUNIT)]
#[kunit_tests(accel_job_queue)]
mod tests {
    use super::*;
    use crate::{
        fence::{FenceContext, Names},
        work::Class,
    };

    struct Test;

    impl Names for Test {
        const DRIVER: &'static CStr = c"accel";
        const TIMELINE: &'static CStr = c"test";
    }

    #[test]
    fn a_waiting_job_holds_back_later_ones() -> Result {
        let gate = FenceContext::new::<Test>().create(1)?;
        let mut waits = Waits::default();
        waits.add(gate.fence().into())?;

        let mut queue = JobQueue::new(Worker::new(Class::Signalling, || {})?)?;
        queue.push(Job::new(0, Waits::default(), None)?);
        queue.push(Job::new(1, waits, None)?);
        queue.push(Job::new(2, Waits::default(), None)?);
        assert_eq!(queue.poll(3, |_| true), 1);

        gate.signal(Err(EIO));
        assert_eq!(queue.poll(3, |_| true), 3);
        assert_eq!(queue.poll(2, |_| true), 2);
        assert_eq!(queue.poll(3, |job| *job != 1), 1);
        Ok(())
    }

    #[test]
    fn only_a_later_fence_of_the_same_timeline_takes_the_place_of_another() -> Result {
        let (one, other) = (FenceContext::new::<Test>(), FenceContext::new::<Test>());
        let mut waits = Waits::default();
        for (context, seqno, kept) in [(&one, 1, 1), (&one, 3, 1), (&one, 2, 2), (&other, 4, 3)] {
            waits.add(context.create(seqno)?.fence().into())?;
            assert_eq!(waits.0.as_ref().map(|it| it.all.len()), Some(kept));
        }
        Ok(())
    }

    #[test]
    fn dropping_a_queue_signals_its_fences() -> Result {
        let own = FenceContext::new::<Test>().create(1)?;
        let fence = ARef::from(own.fence());
        let mut queue = JobQueue::new(Worker::new(Class::Signalling, || {})?)?;
        queue.push(Job::new((), Waits::default(), Some(own))?);
        assert!(!fence.is_signalled());
        drop(queue);
        assert!(fence.is_signalled());
        Ok(())
    }
}
