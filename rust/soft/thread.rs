// SPDX-License-Identifier: GPL-2.0

//! Kernel threads that sleep until they are needed. They are not freezable.

use accel::bindings;
use kernel::{
    device::{Bound, Device},
    devres,
    error::from_err_ptr,
    fmt,
    prelude::*,
    str::CString,
    sync::{
        aref::ARef,
        atomic::{Atomic, Full},
        Arc, SetOnce,
    },
    task::Task,
    types::NotThreadSafe,
};

const RUNNING: u32 = 0;
const PARKED: u32 = 1;
const WOKEN: u32 = 2;

/// Wakes one thread, from any context. No wake is lost: if the thread is running, its next
/// [`Current::park`] returns at once.
pub(crate) struct Waker {
    state: Atomic<u32>,
    task: SetOnce<ARef<Task>>,
}

impl Waker {
    /// A waker whose thread is yet to be given to [`spawn`].
    pub(crate) fn new() -> Result<Arc<Self>> {
        let this = Self {
            state: Atomic::new(RUNNING),
            task: SetOnce::new(),
        };
        Ok(Arc::new(this, GFP_KERNEL)?)
    }

    /// Wakes the thread.
    #[inline]
    pub(crate) fn wake(&self) {
        if self.state.xchg(WOKEN, Full) == PARKED {
            if let Some(task) = self.task.as_ref() {
                task.wake_up();
            }
        }
    }
}

/// A thread's handle on itself.
pub(crate) struct Current<'a> {
    waker: &'a Waker,
    _not_send: NotThreadSafe,
}

impl Current<'_> {
    /// Whether the device is being unbound, which waits for the thread to return.
    pub(crate) fn should_stop(&self) -> bool {
        // SAFETY: A `Current` exists only in a kernel thread.
        unsafe { bindings::kthread_should_stop() }
    }

    /// Sleeps until a wake, a stop or `deadline`, in nanoseconds of the monotonic clock. It may
    /// also return for no reason.
    pub(crate) fn park(&self, deadline: Option<u64>) {
        // SAFETY: These change only the state of the current task, which is running again on
        // return.
        unsafe {
            bindings::set_current_idle();
            if self.waker.state.cmpxchg(RUNNING, PARKED, Full).is_ok() && !self.should_stop() {
                match deadline.map(i64::try_from) {
                    Some(Ok(deadline)) => bindings::schedule_until(deadline),
                    _ => bindings::schedule(),
                }
            }
            bindings::set_current_running();
        }
        // A plain store could overwrite a wake that has just come. The exchange orders this thread
        // after that wake too, so it sees whatever the waker wrote before.
        self.waker.state.xchg(RUNNING, Full);
    }

    /// Lets other tasks run if they are due.
    #[inline]
    pub(crate) fn relax(&self) {
        // SAFETY: This may be called wherever the thread may sleep.
        unsafe { bindings::cond_resched() };
    }
}

struct Start<F> {
    waker: Arc<Waker>,
    body: Option<F>,
}

/// A thread, which is stopped when this is dropped.
///
/// # Invariants
///
/// `start` came from `KBox::into_raw`, and only `task` uses it until that has been stopped.
struct Thread<F> {
    task: ARef<Task>,
    start: *mut Start<F>,
}

// SAFETY: Any thread may stop the task and free what it ran.
unsafe impl<F: Send> Send for Thread<F> {}

impl<F> Drop for Thread<F> {
    fn drop(&mut self) {
        // SAFETY: The reference keeps the task valid even if it has returned. Once it is stopped,
        // `start` is ours again.
        unsafe {
            bindings::kthread_stop(self.task.as_ptr());
            drop(KBox::from_raw(self.start));
        }
    }
}

/// # Safety
///
/// `start` must be a `Start<F>` that nothing else uses until this returns.
unsafe extern "C" fn run<F: FnOnce(&Current<'_>)>(start: *mut c_void) -> c_int {
    // SAFETY: As the caller promises.
    let Start { waker, body } = unsafe { &mut *start.cast::<Start<F>>() };
    if let Some(body) = body.take() {
        body(&Current {
            waker,
            _not_send: NotThreadSafe,
        });
    }
    0
}

/// Runs `body` in a new thread, which `waker` wakes. Unbinding `dev` waits for it to return.
pub(crate) fn spawn<F>(
    dev: &Device<Bound>,
    name: fmt::Arguments<'_>,
    waker: &Arc<Waker>,
    body: F,
) -> Result
where
    F: FnOnce(&Current<'_>) + Send + 'static,
{
    let name = CString::try_from_fmt(name)?;
    let start = Start {
        waker: waker.clone(),
        body: Some(body),
    };
    let start = KBox::into_raw(KBox::new(start, GFP_KERNEL)?);
    // SAFETY: `start` is what `run::<F>` expects, and the format takes one string.
    let task = from_err_ptr(unsafe {
        bindings::kthread_create_on_node(
            Some(run::<F>),
            start.cast(),
            bindings::NUMA_NO_NODE,
            c"%s".as_char_ptr(),
            name.as_char_ptr(),
        )
    })
    // SAFETY: There is no thread, so `start` is still ours.
    .inspect_err(|_| drop(unsafe { KBox::from_raw(start) }))?;

    // SAFETY: `Task` is transparent, and a new thread cannot exit before it is woken.
    let task = ARef::from(unsafe { &*task.cast::<Task>() });
    let thread = Thread {
        task: task.clone(),
        start,
    };
    if !waker.task.populate(task.clone()) {
        return Err(EBUSY);
    }
    devres::register(dev, thread, GFP_KERNEL)?;
    task.wake_up();
    Ok(())
}

#[cfg(CONFIG_KUNIT)]
#[kunit_tests(vnpu_soft_thread)]
mod tests {
    use super::*;
    use kernel::{faux, sync::Completion};

    #[test]
    fn an_early_wake_is_kept_and_an_unbind_waits() -> Result {
        let device = faux::Registration::new(c"vnpu-thread-test", None)?;
        let waker = Waker::new()?;
        let woken = Arc::pin_init(Completion::new(), GFP_KERNEL)?;
        let returned = Arc::new(Atomic::new(0u32), GFP_KERNEL)?;
        waker.wake();

        let shared = (woken.clone(), returned.clone());
        spawn(
            device.as_ref().as_ref(),
            fmt!("vnpu-test"),
            &waker,
            move |current| {
                current.park(None);
                shared.0.complete_all();
                while !current.should_stop() {
                    current.park(None);
                }
                shared.1.xchg(1, Full);
            },
        )?;
        woken.wait_for_completion();
        drop(device);
        assert_eq!(returned.xchg(0, Full), 1);
        Ok(())
    }
}
