// SPDX-License-Identifier: MIT

//! Finds out whether a run has been told to stop, through `RunOptions.terminate`.
//!
//! ONNX Runtime looks at that flag only between kernels, and a whole model is usually one kernel of
//! ours. It shows a provider each run's options, but its interface can only set and clear the flag.
//! So this finds the byte that those two functions change, and reads it there.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::{self, ThreadId};

use vnpu_graph::{Error, Result};

use crate::abi::{self, Handle};
use crate::call::{check, get};

/// How far into the options the flag is looked for. They are larger than this: besides the flag
/// they hold a string, a hash map and a vector.
const SEARCHED: usize = 64;

/// The offset of the flag in run options, if it is a plain byte there.
fn find_flag() -> Result<Option<usize>> {
    // SAFETY: The options are ours alone until they are released, and have `SEARCHED` bytes.
    unsafe {
        let options = get(|_, out| abi::create_run_options(out), std::ptr::null())?;
        let after = |change: unsafe fn(Handle) -> abi::Status| {
            check(change(options)).map(|()| options.cast::<[u8; SEARCHED]>().read_volatile())
        };
        let (set, clear) = (after(abi::set_terminate), after(abi::unset_terminate));
        abi::release_run_options(options);
        let mut pairs = set?.into_iter().zip(clear?);
        Ok(pairs.position(|pair| pair == (1, 0)))
    }
}

/// The runs of one session that are under way: the thread that started each, and the address of its
/// flag.
#[derive(Default)]
pub struct Runs(Mutex<Vec<(ThreadId, usize)>>);

impl Runs {
    fn lock(&self) -> MutexGuard<'_, Vec<(ThreadId, usize)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Notes that the calling thread starts a run.
    ///
    /// # Safety
    ///
    /// `options` are the run's, and are live whenever this thread calls [`Self::check`] before its
    /// next start or end.
    pub unsafe fn start(&self, options: Handle) {
        static OFFSET: OnceLock<Option<usize>> = OnceLock::new();
        self.end();
        if let Some(offset) = OFFSET.get_or_init(|| find_flag().ok().flatten()) {
            let flag = options.expose_provenance() + offset;
            self.lock().push((thread::current().id(), flag));
        }
    }

    /// Notes that the calling thread's run has ended.
    pub fn end(&self) {
        let this = thread::current().id();
        self.lock().retain(|(thread, _)| *thread != this);
    }

    /// Gives an error if the run that the calling thread works for has been told to stop.
    ///
    /// In ONNX Runtime's parallel mode the thread is one of a pool, and nothing tells which run it
    /// works for. It then stops only if all of them have been told to.
    pub fn check(&self) -> Result<()> {
        let (runs, this) = (self.lock(), thread::current().id());
        let terminated = match runs.iter().find(|(thread, _)| *thread == this) {
            // SAFETY: By the promise to `start` the options are live, and this is a byte of them.
            Some(&(_, flag)) => unsafe { (flag as *const u8).read_volatile() == 1 },
            None => !runs.is_empty() && runs.iter().all(|&(_, flag)| is_set(flag)),
        };
        match terminated {
            true => Err(Error::new("the run was ended by its terminate flag")),
            false => Ok(()),
        }
    }
}

/// Reads through the kernel, which is safe at any address. ONNX Runtime does not announce the end
/// of a run that throws an exception, so the options of another thread's run may have been freed.
fn is_set(flag: usize) -> bool {
    let mut byte = [0];
    let memory = File::open("/proc/self/mem");
    let read = memory.and_then(|memory| memory.read_exact_at(&mut byte, flag as u64));
    read.is_ok() && byte == [1]
}
