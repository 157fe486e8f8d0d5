// SPDX-License-Identifier: GPL-2.0

//! The workers that serve page faults, and the limits on how many run at once.
//!
//! User space can stall a fault for ever, with userfaultfd or FUSE, and a stalled fault keeps a
//! kernel thread. Each context therefore has a [`FaultWorker`] of its own, so that it delays no
//! other. But all workers share one workqueue, which runs 2,048 at most. So a worker is started
//! only when it has a place under two [`Limit`]s: its client's, which protects the other clients,
//! and its user's, which holds however many files that user opens or has closed.

use crate::invariant;
use accel::{
    fifo::{Fifo, Item},
    work::{Class, ModuleRef, Worker},
};
use kernel::{
    new_mutex, new_spinlock,
    prelude::*,
    sync::{Arc, Mutex, SpinLock},
};

/// The most faults of one client that are served at once.
const PER_CLIENT: usize = 32;
/// The most faults of one user's clients that are served at once, on one device.
const PER_USER: usize = 256;

/// One request to run a worker.
struct Wanted {
    worker: Arc<Worker>,
    shared: Arc<Shared>,
    /// Unloading the module would wait for a stalled worker, unkillably. This makes it fail
    /// instead.
    _module: ModuleRef,
}

/// A worker's entry for the waiting lists. It is allocated with the worker, so that a request
/// allocates nothing, and is empty while the worker is idle.
type Ticket = Item<Option<Wanted>>;

struct Places {
    free: usize,
    /// Empty unless `free` is zero.
    waiting: Fifo<Option<Wanted>>,
}

/// A counting semaphore whose waiters are tickets, so that no thread has to sleep on it.
#[pin_data]
struct Limit {
    #[pin]
    places: SpinLock<Places>,
}

impl Limit {
    fn new(free: usize) -> Result<Arc<Self>> {
        let waiting = Fifo::default();
        let limit = pin_init!(Self {
            places <- new_spinlock!(Places { free, waiting }, "vnpu fault limit"),
        });
        Arc::pin_init(limit, GFP_KERNEL_ACCOUNT)
    }

    /// Gives `ticket` a place and returns it, or keeps it until a place is released.
    fn acquire(&self, ticket: Ticket) -> Option<Ticket> {
        let mut places = self.places.lock();
        let Some(free) = places.free.checked_sub(1) else {
            places.waiting.push(ticket);
            return None;
        };
        places.free = free;
        Some(ticket)
    }

    /// Releases a place. If tickets are waiting, it goes to the oldest, which is returned.
    fn release(&self) -> Option<Ticket> {
        let mut places = self.places.lock();
        let next = places.waiting.pop();
        if next.is_none() {
            places.free = places.free.saturating_add(1);
        }
        next
    }
}

/// The two limits on one client's faults. A ticket passes the client's first.
#[derive(Clone)]
pub(super) struct FaultLimits {
    client: Arc<Limit>,
    user: Arc<Limit>,
}

/// The limit of each user who has made a faulting VM on a device.
#[pin_data]
pub(super) struct UserLimits {
    #[pin]
    users: Mutex<KVVec<(u32, Arc<Limit>)>>,
}

impl UserLimits {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            users <- new_mutex!(KVVec::new(), "vnpu fault users"),
        })
    }

    /// Makes the limits for a new client of the calling user.
    pub(super) fn for_new_client(&self) -> Result<FaultLimits> {
        let (client, fresh) = (Limit::new(PER_CLIENT)?, Limit::new(PER_USER)?);
        let uid = accel::task::responsible_user();
        let mut users = self.users.lock();
        let user = match users.iter().find(|(user, _)| *user == uid) {
            Some((_, limit)) => limit.clone(),
            None => {
                users.push((uid, fresh.clone()), GFP_KERNEL)?;
                fresh
            }
        };
        Ok(FaultLimits { client, user })
    }
}

/// Where a worker's ticket is.
enum Stage {
    Idle(Ticket),
    /// It is on its way through the limits.
    Waiting,
    /// It has both places, and the worker is queued or running.
    Started(Ticket),
}

struct Progress {
    stage: Stage,
    /// The worker has been asked for since it last began to run.
    wanted: bool,
}

/// The part of a [`FaultWorker`] that its body uses too.
#[pin_data]
struct Shared {
    limits: FaultLimits,
    #[pin]
    progress: SpinLock<Progress>,
}

impl Shared {
    /// Takes a filled ticket through both limits, and starts its worker unless it has to wait.
    fn admit(&self, ticket: Ticket) {
        let FaultLimits { client, user } = &self.limits;
        if let Some(ticket) = client.acquire(ticket).and_then(|it| user.acquire(it)) {
            start(ticket);
        }
    }

    /// Passes on the places of a worker that has run, and has it run again if that is wanted.
    fn finish(&self) {
        let FaultLimits { client, user } = &self.limits;
        let of_user = user.release();
        let of_client = client.release().and_then(|it| user.acquire(it));
        [of_user, of_client].into_iter().flatten().for_each(start);

        let mut progress = self.progress.lock();
        let Stage::Started(mut ticket) = core::mem::replace(&mut progress.stage, Stage::Waiting)
        else {
            // Only `start` queues a worker. At worst this context's faults are served no more.
            return invariant::broken("a fault worker that runs has its ticket");
        };
        if progress.wanted {
            drop(progress);
            return self.admit(ticket);
        }
        let served = ticket.take();
        progress.stage = Stage::Idle(ticket);
        drop(progress);
        drop(served);
    }
}

/// Queues the worker of a ticket that has both of its places.
fn start(ticket: Ticket) {
    if let Some(wanted) = &*ticket {
        let (worker, shared) = (wanted.worker.clone(), wanted.shared.clone());
        shared.progress.lock().stage = Stage::Started(ticket);
        Worker::queue(&worker);
    }
}

/// Runs one context's fault handler in a kernel thread, never twice at once.
///
/// Nothing ever waits for the handler, so it may still run after this has been dropped.
pub(crate) struct FaultWorker {
    worker: Arc<Worker>,
    shared: Arc<Shared>,
}

impl FaultWorker {
    pub(super) fn new(
        limits: FaultLimits,
        handler: impl Fn() + Send + Sync + 'static,
    ) -> Result<Self> {
        let shared = Self::share(limits)?;
        let own = shared.clone();
        let worker = Worker::new(Class::Background, move || {
            own.progress.lock().wanted = false;
            handler();
            own.finish();
        })?;
        Ok(Self { worker, shared })
    }

    fn share(limits: FaultLimits) -> Result<Arc<Shared>> {
        let progress = Progress {
            stage: Stage::Idle(Item::new(None)?),
            wanted: false,
        };
        let shared = pin_init!(Shared {
            limits,
            progress <- new_spinlock!(progress, "vnpu fault worker"),
        });
        Arc::pin_init(shared, GFP_KERNEL_ACCOUNT)
    }

    /// Has the handler start once more after this call. This neither allocates nor sleeps.
    pub(crate) fn queue(&self) {
        // This fails only during an unload, when no file is open and no job is left.
        let Some(_module) = ModuleRef::try_get::<crate::LocalModule>() else {
            return;
        };
        let mut progress = self.shared.progress.lock();
        progress.wanted = true;
        match core::mem::replace(&mut progress.stage, Stage::Waiting) {
            Stage::Idle(mut ticket) => {
                drop(progress);
                *ticket = Some(Wanted {
                    worker: self.worker.clone(),
                    shared: self.shared.clone(),
                    _module,
                });
                self.shared.admit(ticket);
            }
            busy => progress.stage = busy,
        }
    }
}
