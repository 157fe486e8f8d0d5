// SPDX-License-Identifier: GPL-2.0

//! The ioctls that create and destroy a VM, and that change its mappings.

use super::{sync::Syncs, user, File};
use crate::memory::{
    self, Buffer, CheckedOp, Content, QueuedBind, Vm, ADDRESSES, BIND_QUEUES, MAX_BIND_OPS,
    MAX_BUFFER_SIZE,
};
use kernel::prelude::*;
use vnpu_hw::{address::PAGE_SIZE, settings::Preempt};
use vnpu_uapi::*;

pub(super) fn create(file: &File, args: &mut drm_vnpu_vm_create) -> Result {
    const FAULTING_SVA: u32 = DRM_VNPU_VM_FAULTING | DRM_VNPU_VM_SVA;
    let (faulting, sva) = match args.flags {
        0 => (false, false),
        DRM_VNPU_VM_FAULTING => (true, false),
        FAULTING_SVA => (true, true),
        _ => return Err(EINVAL),
    };
    // A job that faults must be able to leave its engine at any time, or it could hold up a fence.
    let dev = file.device();
    if faulting && !(memory::has_mmu(dev) && dev.settings.preempt == Preempt::Tile) {
        return Err(EOPNOTSUPP);
    }
    dev.status.check()?;
    args.vm = file.vms.insert(Vm::new(file, faulting, sva)?)?;
    Ok(())
}

pub(super) fn destroy(file: &File, args: &mut drm_vnpu_vm_destroy) -> Result {
    if args.pad != 0 {
        return Err(EINVAL);
    }
    file.vms.close(args.vm)
}

pub(super) fn bind(file: &File, args: &mut drm_vnpu_vm_bind) -> Result {
    let queued = match args.flags {
        0 if args.syncs.count == 0 => false,
        DRM_VNPU_BIND_ASYNC => true,
        _ => return Err(EINVAL),
    };
    if args.pad != 0 || args.queue >= BIND_QUEUES {
        return Err(EINVAL);
    }
    let (vm, queue) = (file.vms.get(args.vm)?, args.queue as usize);
    vm.check_caller()?;
    let ops = read_ops(file, &vm, &args.ops)?;
    if !queued {
        return memory::bind_now(&vm, queue, &ops);
    }

    let bind = QueuedBind::new(&vm, queue)?;
    let mut syncs = Syncs::new(file);
    let own = syncs.add(&args.syncs, Some(bind.fence()))?;
    if !own.eventfds.is_empty() {
        return Err(EINVAL);
    }
    bind.commit(&ops, own.waits, || syncs.publish())
}

/// Copies in and checks the operations of a bind.
fn read_ops(file: &File, vm: &Vm, array: &drm_vnpu_array) -> Result<KVVec<CheckedOp>> {
    let mut raw_ops = user::read_array::<drm_vnpu_bind_op>(array, MAX_BIND_OPS)?;
    let mut ops = KVVec::with_capacity(raw_ops.len(), GFP_KERNEL_ACCOUNT)?;
    for raw in &mut raw_ops {
        let op = check_op(file, vm, raw)?;
        raw.address = op.address();
        ops.push(op, GFP_KERNEL_ACCOUNT)?;
    }
    // Applying a bind holds the VM's lock, which reclaim may be waiting for. Bound that time.
    let sizes = ops.iter().map(CheckedOp::bytes_mapped);
    if sizes.fold(0, u64::saturating_add) > MAX_BUFFER_SIZE {
        return Err(E2BIG);
    }
    // With no MMU the driver chooses the addresses.
    if !memory::has_mmu(file.device()) {
        user::write_array(array, &raw_ops)?;
    }
    Ok(ops)
}

fn check_op(file: &File, vm: &Vm, op: &drm_vnpu_bind_op) -> Result<CheckedOp> {
    let end = op.address.checked_add(op.size).ok_or(EINVAL)?;
    let aligned = (op.address | op.size | op.offset) % PAGE_SIZE == 0;
    if op.pad != 0 || op.size == 0 || !aligned || end > ADDRESSES.end {
        return Err(EINVAL);
    }
    let bare = op.flags == 0 && op.buffer == 0 && op.offset == 0;
    let content = match op.kind {
        DRM_VNPU_BIND_UNMAP if bare => Content::Nothing,
        DRM_VNPU_BIND_SPARSE if bare && op.size <= MAX_BUFFER_SIZE => Content::Sparse,
        DRM_VNPU_BIND_MAP if op.flags & !DRM_VNPU_BIND_READ_ONLY == 0 => Content::Buffer {
            buffer: Buffer::lookup(file, op.buffer)?,
            offset: op.offset,
            writable: op.flags & DRM_VNPU_BIND_READ_ONLY == 0,
        },
        _ => return Err(EINVAL),
    };
    CheckedOp::new(vm, op.address..end, content)
}
