// SPDX-License-Identifier: GPL-2.0

//! Deferred work, on two workqueues that belong to the module.
//!
//! A workqueue cannot belong to a device, because a work item may drop the last reference to that
//! device, and would then wait for itself in `destroy_workqueue()`.
//!
//! # Examples
//!
//! The module makes the workqueues when it is loaded, and anything may then queue a worker:
//!
//! ```
//! use accel::work::{Class, Queues, Worker};
//!
//! /// Keep the result in the last field of the module's struct, so that it is dropped last.
//! fn init() -> Result<Queues> {
//!     Queues::new(c"mine")
//! }
//!
//! fn later() -> Result {
//!     let worker = Worker::new(Class::Background, || pr_info!("in a kernel thread\n"))?;
//!     Worker::queue(&worker);
//!     Ok(())
//! }
//! ```

use crate::{bindings, fence::Signalling};
use kernel::{
    impl_has_work, new_work,
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Full},
        rcu, Arc,
    },
    workqueue::{Queue, Work, WorkItem},
    ModuleMetadata,
};

/// Each is null, or a workqueue that lives until an RCU grace period after it is taken out.
static QUEUES: [Atomic<*mut c_void>; 2] = [const { Atomic::new(core::ptr::null_mut()) }; 2];

/// What a [`Worker`] may do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Class {
    /// Fences wait for it. It runs when memory is short and while tasks are frozen, and lockdep
    /// checks that it keeps the rules of a [`Signalling`] section.
    Signalling,
    /// It may allocate, and block for as long as it likes.
    Background,
}

impl Class {
    fn queue(self) -> &'static Atomic<*mut c_void> {
        let [signalling, background] = &QUEUES;
        match self {
            Self::Signalling => signalling,
            Self::Background => background,
        }
    }
}

/// The module's workqueues. A [`Worker`] that is queued while they do not exist does not run.
///
/// Drop this last when the module is unloaded: it waits for all work, and for the RCU readers that
/// may still be in a signalled fence's operations.
pub struct Queues(());

impl Queues {
    /// Makes them. Fails with `EBUSY` if they exist.
    pub fn new(name: &'static CStr) -> Result<Self> {
        let mut this = None;
        for (slot, signalling) in QUEUES.iter().zip([true, false]) {
            // SAFETY: The name is a C string.
            let queue = unsafe { bindings::workqueue_create(name.as_char_ptr(), signalling) };
            if queue.is_null() {
                return Err(ENOMEM);
            }
            if (slot.cmpxchg(core::ptr::null_mut(), queue.cast(), Full)).is_err() {
                // SAFETY: Nobody else has seen the queue.
                unsafe { bindings::destroy_workqueue(queue) };
                return Err(EBUSY);
            }
            this.get_or_insert_with(|| Self(()));
        }
        this.ok_or(ENOMEM)
    }
}

impl Drop for Queues {
    fn drop(&mut self) {
        // Signalling work may still hand something over to be freed in the background.
        let signalling = Class::Signalling.queue().load(Acquire);
        // SAFETY: `new` made this queue before it made `self`, and only the code below frees it.
        unsafe { bindings::__flush_workqueue(signalling.cast()) };

        let queues = (QUEUES.each_ref()).map(|slot| slot.xchg(core::ptr::null_mut(), Full));
        rcu::synchronize_rcu();
        for queue in queues.into_iter().filter(|queue| !queue.is_null()) {
            // SAFETY: Since the grace period nobody else can reach the queue.
            unsafe { bindings::destroy_workqueue(queue.cast()) };
        }
        // The work that has just been waited for may have signalled fences.
        rcu::synchronize_rcu();
    }
}

/// A reference on a module, which makes unloading it fail with `EBUSY`.
///
/// Hold one for a [`Worker`] that user space can stall for ever. Unloading would otherwise wait for
/// that worker, and could not be killed.
///
/// # Invariants
///
/// We own a reference on the module.
pub struct ModuleRef(*mut bindings::module);

// SAFETY: Any thread may drop the reference.
unsafe impl Send for ModuleRef {}

impl ModuleRef {
    /// Takes a reference on `M`, unless it is being unloaded. This never sleeps.
    pub fn try_get<M: ModuleMetadata>() -> Option<Self> {
        let module = kernel::module::this_module::<M>().as_ptr();
        // SAFETY: The module is running this code, so it has not been freed.
        unsafe { bindings::try_module_get(module) }.then(|| Self(module))
    }
}

impl Drop for ModuleRef {
    fn drop(&mut self) {
        // SAFETY: By the type invariant. The caller's code stays in memory for the same reason as
        // any other: a worker's, for example, because dropping `Queues` waits for it.
        unsafe { bindings::module_put(self.0) };
    }
}

/// A function that runs later, in a kernel thread, and never twice at once.
#[pin_data]
pub struct Worker {
    #[pin]
    work: Work<Worker>,
    class: Class,
    body: KBox<dyn Fn() + Send + Sync>,
}

impl_has_work! {
    impl HasWork<Self> for Worker { self.work }
}

impl Worker {
    /// Makes a worker. If the workqueue has the last reference to it, `body` is dropped there.
    pub fn new(class: Class, body: impl Fn() + Send + Sync + 'static) -> Result<Arc<Self>> {
        Self::from_box(class, KBox::new(body, GFP_KERNEL_ACCOUNT)?)
    }

    /// This is neither generic nor inlined, so that there is one copy of the name of the lockdep
    /// class. Lockdep warns if one class is registered with names at different addresses.
    #[inline(never)]
    fn from_box(class: Class, body: KBox<dyn Fn() + Send + Sync>) -> Result<Arc<Self>> {
        let worker = pin_init!(Self {
            work <- new_work!("accel::Worker"),
            class,
            body,
        });
        Arc::pin_init(worker, GFP_KERNEL_ACCOUNT)
    }

    /// Makes sure that the body starts once more after this call. It may be called in any context.
    pub fn queue(this: &Arc<Self>) {
        let _rcu = rcu::read_lock();
        let queue = this.class.queue().load(Acquire);
        if !queue.is_null() {
            // SAFETY: The queue outlives this RCU section.
            let queue = unsafe { Queue::from_raw(queue.cast()) };
            // It is refused only if it is queued already.
            let _ = queue.enqueue(this.clone());
        }
    }
}

impl WorkItem for Worker {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        let _section = (this.class == Class::Signalling).then(Signalling::begin);
        (this.body)();
    }
}
