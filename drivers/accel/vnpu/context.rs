// SPDX-License-Identifier: GPL-2.0

//! A context as its file holds it. The scheduler's side of it is a *queue*.

use crate::{
    memory::Vm,
    sched::{Account, QueueConfig, QueueHandle, Seqno},
};
use accel::fence::{FenceContext, Names};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
};

/// The most contexts that one file may have.
pub(crate) const MAX_CONTEXTS: u32 = 16384;

/// Runs jobs in order, in one VM, on the engines of one kind.
pub(crate) struct Context {
    pub(crate) queue: QueueHandle,
    pub(crate) vm: Arc<Vm>,
    /// Makes its jobs' fences. A context in a faulting VM has none.
    pub(crate) fences: Option<FenceContext>,
    pub(crate) is_user_queue: bool,
    /// The last job submitted. It changes only under the file's `submitting` lock.
    submitted: Atomic<u64>,
}

impl Names for Context {
    const DRIVER: &'static CStr = c"vnpu";
    const TIMELINE: &'static CStr = c"context";
}

impl Context {
    pub(crate) fn new(account: &Arc<Account>, config: QueueConfig) -> Result<Arc<Self>> {
        let context = Self {
            vm: config.vm.clone(),
            fences: (!config.vm.is_faulting()).then(FenceContext::new::<Self>),
            is_user_queue: config.ring.is_some(),
            queue: QueueHandle::new(account, config)?,
            submitted: Atomic::new(0),
        };
        Ok(Arc::new(context, GFP_KERNEL_ACCOUNT)?)
    }

    pub(crate) fn submitted(&self) -> Seqno {
        Seqno(self.submitted.load(Relaxed))
    }

    pub(crate) fn set_submitted(&self, seqno: Seqno) {
        self.submitted.store(seqno.0, Relaxed);
    }
}
