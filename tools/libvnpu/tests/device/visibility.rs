// SPDX-License-Identifier: MIT

//! With `coherent=0`, four classic bugs give stale data every time, and their fixes do not.

use anyhow::Result;
use libvnpu::command::{Timestamp, WaitValue, WriteValue};
use libvnpu::{Buffer, Vm};

use crate::support::*;

const OLD: u64 = 1;
const NEW: u64 = 2;

/// Runs a program with its bug and without. It gets a buffer that holds `OLD`, has the device write
/// `NEW` there, and returns what its reader saw.
fn compare(program: fn(&Vm, &Buffer, bool) -> Result<u64>) -> Result<()> {
    let _chip = chip_with(&["coherent=0"])?;
    for (buggy, expected) in [(true, OLD), (false, NEW)] {
        let vm = open()?;
        assert_eq!(
            program(&vm, &vm.buffer_from(&[OLD])?, buggy)?,
            expected,
            "buggy: {buggy}"
        );
    }
    Ok(())
}

#[test]
#[ignore = "needs a device"]
fn a_fence_written_before_the_flush() -> Result<()> {
    compare(|vm, data, buggy| {
        buggy.then(|| inject("skip-flush")).transpose()?;
        vm.queue()?.run(&[fill(data, NEW)])?;
        Ok(word(data))
    })
}

#[test]
#[ignore = "needs a device"]
fn compute_reading_the_copy_engines_data_with_no_invalidate() -> Result<()> {
    compare(|vm, data, buggy| {
        let (compute, copier, seen) = (vm.queue()?, copy_queue(vm)?, vm.buffer(8)?);
        let (read, write) = (
            vm.record(&[copy(&seen, data)])?,
            vm.record(&[fill(data, NEW)])?,
        );
        let cached = compute.submit(&read)?;
        let written = copier.submit_after(&write, &[&cached])?;
        buggy.then(|| inject("skip-invalidate")).transpose()?;
        compute.submit_after(&read, &[&written])?.wait()?;
        Ok(word(&seen))
    })
}

#[test]
#[ignore = "needs a device"]
fn a_missing_dependency_between_queues() -> Result<()> {
    compare(|vm, data, buggy| {
        let (gate, filled, seen) = (Gate::new(vm)?, vm.buffer(8)?, vm.buffer(8)?);
        let (consumer, read) = (vm.queue()?, vm.record(&[copy(&seen, data)])?);
        // A timestamp goes past the cache and flushes nothing, so it shows that the fill ran.
        let stamp = Timestamp {
            address: filled.address(),
        }
        .into();
        let written =
            copy_queue(vm)?.submit(&vm.record(&[fill(data, NEW), stamp, gate.wait()])?)?;
        await_word(&filled);
        if buggy {
            consumer.submit(&read)?.wait()?;
        } else {
            let _read = consumer.submit_after(&read, &[&written])?;
        }
        gate.open()?;
        written.wait().and(consumer.finish())?;
        Ok(word(&seen))
    })
}

#[test]
#[ignore = "needs a device"]
fn the_cpu_reading_back_with_no_sync() -> Result<()> {
    compare(|vm, data, buggy| {
        vm.queue()?.run(&[fill(data, NEW)])?;
        (!buggy).then(|| data.sync_for_cpu(0, 8)).transpose()?;
        // SAFETY: The view is aligned, and holds 8 bytes that no job is using.
        Ok(unsafe { data.as_ptr().cast::<u64>().read() })
    })
}

#[test]
#[ignore = "needs a device"]
fn correct_programs_see_no_difference() -> Result<()> {
    let _chip = chip_with(&["coherent=0"])?;
    let vm = open()?;
    crate::memory::round_trip(&vm)?;

    // Two running jobs hand data over by values, which works only with the library's barriers.
    let (data, seen, step) = (vm.buffer_from(&[OLD])?, vm.buffer(8)?, vm.buffer(8)?);
    let address = step.address();
    let reach = |value| WriteValue { address, value }.into();
    let wait = |value| WaitValue { address, value }.into();
    let reader = vm.record(&[
        copy(&seen, &data),
        reach(1),
        wait(2),
        copy(&seen, &data),
        reach(3),
    ])?;
    let writer = vm.record(&[wait(1), fill(&data, NEW), reach(2), wait(3)])?;
    let (compute, copier) = (vm.queue()?, copy_queue(&vm)?);
    [compute.submit(&reader)?, copier.submit(&writer)?]
        .iter()
        .try_for_each(|e| e.wait())?;
    assert_eq!(word(&seen), NEW);
    Ok(())
}
