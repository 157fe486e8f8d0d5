// SPDX-License-Identifier: GPL-2.0

//! The query ioctl.

use super::{submit, sync, user, File};
use crate::{clock::Time, context, device::Npu, memory, sched};
use kernel::prelude::*;
use vnpu_hw::{
    address::{ADDRESS_BITS, LARGE_PAGE_SIZE, PAGE_SIZE},
    pte, queue,
    settings::{Fault, Mmu, Precision, Preempt, Shapes},
    slot::SLOTS,
};
use vnpu_uapi::*;
use zerocopy::Immutable;

pub(super) fn query(file: &File, args: &mut drm_vnpu_query) -> Result {
    let npu = file.device();
    match args.type_ {
        DRM_VNPU_QUERY_DEVICE => answer(args, || Ok(device(npu))),
        DRM_VNPU_QUERY_MEMORY => answer(args, || Ok(npu.memory.regions())),
        DRM_VNPU_QUERY_LIMITS => answer(args, || Ok(limits(npu))),
        DRM_VNPU_QUERY_TIMESTAMP => answer(args, || timestamp(npu)),
        DRM_VNPU_QUERY_STATISTICS => answer(args, || Ok(npu.scheduler.statistics())),
        _ => Err(EINVAL),
    }
}

/// Copies out as much of the answer as the caller has room for.
fn answer<T: IntoBytes + Immutable>(
    args: &mut drm_vnpu_query,
    make: impl FnOnce() -> Result<T>,
) -> Result {
    let len = size_of::<T>().min(args.size as usize);
    if len > 0 {
        let mut writer = user::slice(args.pointer, len).writer();
        writer.write_slice(make()?.as_bytes().get(..len).ok_or(EINVAL)?)?;
    }
    args.size = size_of::<T>() as u32;
    Ok(())
}

fn device(npu: &Npu) -> drm_vnpu_device {
    let settings = &npu.settings;
    let flag = |set, flag| if set { flag } else { 0 };
    let (mmu_levels, page_sizes) = match settings.mmu {
        Mmu::Device => (pte::LEVELS, PAGE_SIZE | LARGE_PAGE_SIZE),
        Mmu::None => (0, PAGE_SIZE),
    };
    drm_vnpu_device {
        chip_version: npu.version,
        flags: flag(settings.coherent, DRM_VNPU_DEVICE_COHERENT)
            | flag(settings.hw_sched, DRM_VNPU_DEVICE_HW_SCHED)
            | flag(settings.fault == Fault::Stall, DRM_VNPU_DEVICE_FAULT_STALLS)
            | flag(settings.precision == Precision::F16, DRM_VNPU_DEVICE_F16)
            | flag(
                settings.shapes == Shapes::Static,
                DRM_VNPU_DEVICE_STATIC_SHAPES,
            ),
        compute_engines: settings.compute_engines.into(),
        copy_engines: settings.copy_engines.into(),
        engine_slots: SLOTS as u32,
        preempt: match settings.preempt {
            Preempt::Tile => DRM_VNPU_PREEMPT_TILE,
            Preempt::Command => DRM_VNPU_PREEMPT_COMMAND,
            Preempt::Packet => DRM_VNPU_PREEMPT_PACKET,
        },
        mmu_levels,
        address_bits: ADDRESS_BITS,
        page_sizes,
    }
}

fn limits(npu: &Npu) -> drm_vnpu_limits {
    let tuning = npu.scheduler.tuning();
    drm_vnpu_limits {
        buffer_size: memory::MAX_BUFFER_SIZE,
        commands_size: submit::MAX_COMMANDS_SIZE,
        vms: memory::MAX_VMS,
        contexts: context::MAX_CONTEXTS,
        bind_ops: memory::MAX_BIND_OPS,
        jobs: submit::MAX_JOBS,
        syncs: sync::MAX_SYNCS,
        dependencies: submit::MAX_DEPENDENCIES,
        timeout_ms: tuning.timeout.as_millis() as u32,
        hangs: tuning.hang_limit as u32,
        bind_queues: memory::BIND_QUEUES,
        user_queues: sched::MAX_USER_QUEUES,
        device_user_queues: queue::MAX_QUEUES as u32,
        ring_entries: queue::MAX_RING_ENTRIES,
        buffers: memory::MAX_BUFFERS,
        mappings: memory::MAX_MAPPINGS,
        queued_bind_ops: memory::MAX_QUEUED_BIND_OPS,
        stride: kernel::page::PAGE_SIZE as u32,
        queued_jobs: submit::MAX_QUEUED_JOBS.into(),
    }
}

fn timestamp(npu: &Npu) -> Result<drm_vnpu_timestamp> {
    let pass = npu.gate.enter()?;
    if npu.status.is_gone() {
        return Err(ENODEV);
    }
    let before = Time::start();
    let Some(device_ns) = pass.read_clock() else {
        npu.scheduler.check_presence();
        return Err(ENODEV);
    };
    Ok(drm_vnpu_timestamp {
        device_ns,
        cpu_ns: before.monotonic_nanos(),
        deviation_ns: before.tick().since(before).as_nanos(),
    })
}
