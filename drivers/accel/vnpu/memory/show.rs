// SPDX-License-Identifier: GPL-2.0

//! The VMs and their page tables as text, for debugfs.

use super::{
    tables::EntryRun,
    vm::{ADDRESSES, READ_ONLY},
    Device, Vm,
};
use kernel::{seq_file::SeqFile, seq_print};
use vnpu_hw::{
    address::Location,
    pte::{self, Entry},
};
use vnpu_uapi::{DRM_VNPU_PLACE_LOCAL, DRM_VNPU_PLACE_SYSTEM};

/// Prints a line for each VM that has a handle, and lets `show` add to it.
fn each_vm(dev: &Device, out: &SeqFile, show: impl Fn(&Vm)) {
    dev.for_each_file(|file| {
        file.vms.handles.for_each(|handle, vm| {
            let kind = match (vm.is_faulting(), vm.process.is_some()) {
                (false, _) => "resident",
                (true, false) => "faulting",
                (true, true) => "sva",
            };
            seq_print!(out, "client={} vm={} ", file.vms.client, handle);
            seq_print!(out, "kind={} root={:#x}\n", kind, vm.root().0);
            show(vm);
        });
    });
}

fn access(writable: bool) -> &'static str {
    match writable {
        true => "rw",
        false => "r",
    }
}

/// Prints what is bound in each VM.
pub(crate) fn show_vms(dev: &Device, out: &SeqFile) {
    each_vm(dev, out, |vm| {
        let space = vm.inner.lock();
        let mut next = ADDRESSES.start;
        while let Some(mapping) = space.first_in(next..ADDRESSES.end) {
            next = mapping.range.end;
            seq_print!(out, "  {:#014x}-{:#014x} ", mapping.range.start, next);
            let Some(buffer) = mapping.object else {
                seq_print!(out, "sparse\n");
                continue;
            };
            let place = match buffer.stats.place() {
                DRM_VNPU_PLACE_LOCAL => "local",
                DRM_VNPU_PLACE_SYSTEM => "system",
                _ => "absent",
            };
            seq_print!(out, "{} {} ", access(mapping.flags & READ_ONLY == 0), place);
            seq_print!(out, "offset={:#x} size={}\n", mapping.offset, buffer.size());
        }
    });
}

/// Prints what the chip finds in each VM's page tables.
pub(crate) fn show_page_tables(dev: &Device, out: &SeqFile) {
    let show = |run: EntryRun| {
        let (start, end) = (run.range.start, run.range.end);
        let page = pte::span(run.level) >> 10;
        seq_print!(out, "  {:#014x}-{:#014x} {}K ", start, end, page);
        match run.first {
            Entry::Page { location, writable } => {
                let region = match location {
                    Location::Local(_) => "local",
                    Location::System(_) => "system",
                };
                let address = location.address();
                seq_print!(out, "{} {} {:#x}\n", access(writable), region, address);
            }
            Entry::Sparse => seq_print!(out, "sparse\n"),
            Entry::Invalid | Entry::Table(_) => seq_print!(out, "corrupt\n"),
        }
    };
    each_vm(dev, out, |vm| vm.inner.lock().for_each_run(show));
}
