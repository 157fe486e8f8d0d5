// SPDX-License-Identifier: GPL-2.0

//! An open file: one client, with its contexts and its VMs.

use crate::{
    chip::Kind,
    context::{Context, MAX_CONTEXTS},
    device::Npu,
    handles::Handles,
    memory,
    sched::Account,
};
use accel::{drm, mutex::Killable, new_killable};
use kernel::{prelude::*, seq_file::SeqFile, seq_print, sync::Arc};

/// The driver's data in an open file. Fields are dropped in order, and the contexts come before the
/// VMs, so that closing the file cancels the jobs before it unmaps their memory.
#[pin_data]
pub(crate) struct Client {
    #[pin]
    pub(crate) contexts: Handles<Context>,
    #[pin]
    pub(crate) vms: memory::Vms,
    pub(crate) buffers: memory::BufferCount,
    pub(crate) account: Arc<Account>,
    /// The submit lock. It is held from the choice of a submit's sequence numbers until its jobs
    /// are queued, so that jobs enter their queues in the order of their numbers.
    #[pin]
    pub(crate) submitting: Killable<()>,
}

impl Client {
    pub(crate) fn new(npu: &Npu, id: u64) -> Result<Pin<KBox<Self>>> {
        let client = try_pin_init!(Self {
            contexts <- Handles::new(MAX_CONTEXTS),
            vms <- memory::Vms::new(id),
            buffers: memory::BufferCount::new(),
            account: Account::new(&npu.scheduler, id)?,
            submitting <- new_killable!((), "vnpu::Client::submitting"),
        });
        KBox::try_pin_init(client, GFP_KERNEL_ACCOUNT)
    }

    /// Prints the keys of Documentation/gpu/drm-usage-stats.rst.
    pub(crate) fn show_fdinfo(file: &drm::File<Npu>, out: &SeqFile) {
        let npu = file.device();
        let usage = file.account.usage();
        for kind in Kind::ALL {
            let (name, time) = (kind.name(), usage[kind].as_nanos());
            seq_print!(out, "drm-engine-{}:\t{} ns\n", name, time);
            let engines = kind.engines(&npu.settings).len();
            seq_print!(out, "drm-engine-capacity-{}:\t{}\n", name, engines);
        }
        for (region, usage) in ["system", "local"].into_iter().zip(memory::usage(file)) {
            for (key, bytes) in [
                ("total", usage.private.saturating_add(usage.shared)),
                ("shared", usage.shared),
                ("resident", usage.resident),
                ("purgeable", usage.purgeable),
                ("active", usage.active),
            ] {
                seq_print!(out, "drm-{}-{}:\t{} KiB\n", key, region, bytes >> 10);
            }
        }
    }
}
