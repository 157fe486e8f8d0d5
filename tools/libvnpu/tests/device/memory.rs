// SPDX-License-Identifier: MIT

//! Buffers of every kind, transfers, and the kinds of VM.

use std::fs::{self, File};

use anyhow::Result;
use libvnpu::command::CopyBytes;
use libvnpu::{Cause, Device, Error, Placement, Vm};
use rustix::event::{eventfd, EventfdFlags};
use rustix::process::{getrlimit, setrlimit, Resource, Rlimit};
use zerocopy::IntoBytes;

use crate::support::*;

/// Sends more than the staging ring holds up to local memory, through a job, and down again.
pub fn round_trip(vm: &Vm) -> Result<()> {
    let data = counting((9 << 17) + 3);
    let size = data.as_bytes().len();
    let (up, down) = (vm.allocate(size + 8, LOCAL)?, vm.allocate(size + 8, LOCAL)?);
    let transfers = vm.transfers()?;
    let uploaded = transfers.upload(&up, 8, &data, &[])?;
    let copied = vm
        .queue()?
        .submit_after(&vm.record(&[copy(&down, &up)])?, &[&uploaded])?;
    let mut back = vec![0u64; data.len()];
    transfers.download(&down, 8, &mut back, &[&copied])?;
    assert!(back == data);
    Ok(())
}

fn file_of(data: &[u64]) -> Result<File> {
    const PATH: &str = "/dev/shm/libvnpu-test";
    fs::write(PATH, data.as_bytes())?;
    let file = File::open(PATH)?;
    fs::remove_file(PATH)?;
    Ok(file)
}

#[test]
#[ignore = "needs a device"]
fn a_buffer_is_at_its_device_address_and_aligned_for_large_pages() -> Result<()> {
    let vm = open()?;
    for size in [1, 2 << 20, (5 << 20) + 1] {
        let buffer = vm.buffer(size)?;
        assert_eq!(
            (buffer.as_ptr() as u64, buffer.size()),
            (buffer.address(), size)
        );
        assert!(buffer
            .address()
            .is_multiple_of(if size == 1 { 4096 } else { 2 << 20 }));
    }
    Ok(())
}

#[test]
#[ignore = "needs a device"]
fn bad_sizes_and_ranges_are_refused() -> Result<()> {
    let vm = open()?;
    let (buffer, transfers) = (vm.buffer(12)?, vm.transfers()?);
    assert_refused(vm.buffer(0), "zero");
    assert_refused(vm.buffer(usize::MAX), "limit");
    assert_refused(vm.pinned(usize::MAX), "cannot map");
    assert_refused(buffer.write(8, &[0u64]), "8 bytes at offset 8 do not fit");
    assert_refused(buffer.read(usize::MAX, &mut [0u8]), "do not fit");
    assert_refused(buffer.read_file(0, &file_of(&[1])?, 0, 12), "end of file");
    assert_refused(buffer.export(), "shareable");
    assert_refused(vm.import(file_of(&[1])?), "not a dma-buf");
    assert_refused(
        transfers.copy((&buffer, 0), (&buffer, 4), 8, &[]),
        "overlap",
    );
    assert_refused(
        transfers.upload(&open()?.buffer(8)?, 0, &[0u8], &[]),
        "another VM",
    );
    Ok(())
}

#[test]
#[ignore = "needs a device"]
fn pageable_memory_goes_up_and_down_through_the_ring() -> Result<()> {
    round_trip(&open()?)?;
    Ok(())
}

#[test]
#[ignore = "needs a device"]
fn pinned_memory_goes_up_and_down_by_dma() -> Result<()> {
    let (vm, data) = (open()?, counting(1000));
    let (pinned, local) = (vm.pinned(16000)?, vm.allocate(8000, LOCAL)?);
    let transfers = vm.transfers()?;
    pinned.write(0, &data)?;
    let _up = transfers.copy((&local, 0), (&pinned, 0), 8000, &[])?;
    transfers
        .copy((&pinned, 8000), (&local, 0), 8000, &[])?
        .wait()?;
    assert_eq!(pinned.to_vec::<u64>()?, data.repeat(2));
    assert_eq!(local.placement()?, Some(Placement::Local));
    Ok(())
}

#[test]
#[ignore = "needs a device"]
fn a_file_is_read_into_a_buffer_or_pinned_as_one() -> Result<()> {
    let (vm, data) = (open()?, counting(1500));
    let (file, queue) = (file_of(&data)?, vm.queue()?);
    let (local, pinned) = (vm.allocate(8000, LOCAL)?, vm.pin_file(&file)?);
    let copies = [vm.buffer(8000)?, vm.buffer(12000)?];
    local.read_file(0, &file, 4000, 8000)?;
    queue.run(&[copy(&copies[0], &local), copy(&copies[1], &pinned)])?;
    assert_eq!(
        (&*copies[0].to_vec::<u64>()?, &*copies[1].to_vec::<u64>()?),
        (&data[500..], &*data)
    );
    assert_refused(pinned.write(0, &[0u8]), "read-only");
    assert_eq!(
        failure(queue.run(&[fill(&pinned, 0)])).cause,
        Cause::WriteReadOnly
    );
    Ok(())
}

#[test]
#[ignore = "needs a device"]
fn the_memlock_limit_is_named() -> Result<()> {
    let (vm, before) = (open()?, getrlimit(Resource::Memlock));
    setrlimit(
        Resource::Memlock,
        Rlimit {
            current: Some(65536),
            ..before
        },
    )?;
    let (small, large) = as_nobody(|| (vm.pinned(4096), vm.pinned(1 << 20)));
    setrlimit(Resource::Memlock, before)?;
    assert!(small.is_ok() && matches!(large, Err(Error::MemoryLock { .. })));
    assert_refused(large, "RLIMIT_MEMLOCK of 65536 bytes");
    Ok(())
}

#[test]
#[ignore = "needs a device"]
fn a_dma_buf_imported_twice_outlives_one_of_its_buffers() -> Result<()> {
    let (vm, other) = (open()?, open()?);
    let original = vm.allocate(4096, SHAREABLE)?;
    let [first, second] = [(); 2].map(|()| other.import(original.export().unwrap()).unwrap());
    drop(first);
    assert_eq!(second.placement()?, Some(Placement::System));
    other.queue()?.run(&[fill(&second, 8)])?;
    assert_eq!((word(&original), word(&second)), (8, 8));
    Ok(())
}

#[test]
#[ignore = "needs a device"]
fn a_faulting_vm_has_no_fences_but_can_be_polled() -> Result<()> {
    let device = Device::open_default()?;
    let (vm, resident) = (device.faulting_vm()?, device.vm()?);
    round_trip(&vm)?;
    let (queue, gate) = (vm.queue()?, Gate::new(&vm)?);
    let bell = eventfd(0, EventfdFlags::empty())?;
    let earlier = resident.queue()?.submit_all(&[], &[])?;
    let stuck = queue.submit_after(&vm.record(&[gate.wait()])?, &[&earlier])?;
    assert_refused(stuck.sync_file(), "no fence");
    assert_refused(
        resident.queue()?.submit_all(&[], &[&stuck]),
        "no time limit",
    );
    let notified = queue.notify(&bell)?;
    gate.open()?;
    rustix::io::read(&bell, &mut [0; 8])?;
    assert!(notified.is_done()? && stuck.is_done()?);
    Ok(())
}

#[test]
#[ignore = "needs a device"]
fn under_sva_pointers_and_buffers_mix() -> Result<()> {
    let (from, mut to) = (counting(5000), vec![0u64; 5000]);
    // SAFETY: The job only reads `from` and writes `to`, and is waited for.
    let vm = unsafe { Device::open_default()?.sva_vm() }?;
    let (between, size) = (vm.allocate(40000, LOCAL)?, 40000);
    vm.queue()?.run(&[
        CopyBytes {
            dst: between.address(),
            src: from.as_ptr() as u64,
            size,
        }
        .into(),
        CopyBytes {
            dst: to.as_mut_ptr() as u64,
            src: between.address(),
            size,
        }
        .into(),
    ])?;
    assert_eq!(to, from);
    Ok(())
}

#[test]
#[ignore = "needs a device"]
fn a_chip_with_no_mmu_runs_the_same_program() -> Result<()> {
    let _chip = chip_with(&["mmu=none", "local_mb=64"])?;
    let vm = open()?;
    round_trip(&vm)?;
    assert_refused(Device::open_default()?.vm(), "one VM, and that is in use");
    assert_refused(vm.pinned(4096), "no MMU");
    assert_refused(vm.buffer(65 << 20), "local memory is full");
    Ok(())
}

#[test]
#[ignore = "needs a device"]
fn a_chip_with_no_local_memory_runs_the_same_program() -> Result<()> {
    let _chip = chip_with(&["local_mb=0", "preempt=packet"])?;
    let vm = open()?;
    round_trip(&vm)?;
    assert_eq!(vm.allocate(8, LOCAL)?.placement()?, Some(Placement::System));
    assert_refused(vm.device().faulting_vm(), "preempt=tile");
    Ok(())
}
