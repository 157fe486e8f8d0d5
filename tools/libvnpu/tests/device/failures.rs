// SPDX-License-Identifier: MIT

//! Failed jobs and lost devices, as the library reports them.

use std::fs;

use anyhow::Result;
use libvnpu::command::{Delay, Nop};
use libvnpu::{Cause, Error, Event, Node, RecordOptions};

use crate::support::*;

/// Unbinds the first device, runs `meanwhile`, and binds it again.
fn rebind(meanwhile: impl FnOnce()) -> Result<()> {
    let node = Node::find(None)?;
    let driver = fs::canonicalize(format!(
        "/sys/class/accel/accel{}/device/driver",
        node.index
    ))?;
    fs::write(driver.join("unbind"), &node.parent)?;
    meanwhile();
    Ok(fs::write(driver.join("bind"), &node.parent)?)
}

#[test]
#[ignore = "needs a device"]
fn a_fault_names_its_address_and_command_and_ends_only_its_queue() -> Result<()> {
    let vm = open()?;
    let (queue, buffer, freed) = (vm.queue()?, vm.buffer(8)?, vm.buffer(8)?);
    let (address, stray) = (freed.address(), copy(&buffer, &freed));
    let list = vm.record_by_address(&[Nop {}.into(), stray])?;
    let before = queue.submit(&list)?;
    before.wait()?;
    drop(freed);

    let failed = failure(queue.submit(&list)?.wait());
    assert_eq!(
        (failed.cause, failed.guilty, failed.seqno),
        (Cause::ReadUnmapped, true, 2)
    );
    assert_eq!((failed.address, failed.command), (address, Some(stray)));
    assert_eq!(failure(queue.submit(&list)), failed);
    assert_refused(
        queue.finish(),
        &format!("unmapped address ({address:#x}), in CopyBytes"),
    );
    before.wait()?;
    vm.queue()?.run(&[fill(&buffer, 2)])?;
    assert_eq!(word(&buffer), 2);
    Ok(())
}

#[test]
#[ignore = "needs a device"]
fn a_failure_passes_to_the_work_that_depends_on_it() -> Result<()> {
    let vm = open()?;
    let buffer = vm.buffer(8)?;
    let bad = vm.queue()?.submit(&vm.record_raw(&[0xff; 8])?)?;
    let dependent = vm
        .queue()?
        .submit_after(&vm.record(&[fill(&buffer, 1)])?, &[&bad])?;
    let failed = failure(dependent.wait());
    assert_eq!((failed.cause, failed.guilty), (Cause::Dependency, false));
    assert_eq!(
        (failure(bad.wait()).cause, word(&buffer)),
        (Cause::BadCommand, 0)
    );
    Ok(())
}

#[test]
#[ignore = "needs a device"]
fn a_sync_file_shows_a_failure_whenever_it_is_made() -> Result<()> {
    let vm = open()?;
    let (queue, gate) = (vm.queue()?, Gate::new(&vm)?);
    let (wait, broken) = (vm.record(&[gate.wait()])?, vm.record_raw(&[0xff; 8])?);
    let events = [&wait, &broken, &wait].map(|list| queue.submit(list).unwrap());
    let export = |event: &Event| Event::from_sync_file(event.sync_file().unwrap()).unwrap();
    let early = events.each_ref().map(export);
    gate.open()?;
    failure(queue.finish());
    for [good, bad, cancelled] in [early, events.each_ref().map(export)] {
        good.wait()?;
        assert_refused(bad.wait(), "sync_file failed: Invalid argument");
        assert_refused(cancelled.wait(), "sync_file failed: Operation canceled");
    }
    Ok(())
}

#[test]
#[ignore = "needs a device"]
fn work_that_is_kept_whole_times_out_until_the_client_is_shut_out() -> Result<()> {
    let _timeout = set_timeout(50)?;
    let vm = open()?;
    let delay = Delay {
        nanoseconds: 60_000_000_000,
    }
    .into();
    let list = vm.record_with(
        &[delay],
        RecordOptions {
            keep: &[],
            whole: true,
        },
    )?;
    for _ in 0..vm.device().limits()?.hangs {
        let failed = failure(vm.queue()?.submit(&list)?.wait());
        assert_eq!(
            (failed.cause, failed.command),
            (Cause::Timeout, Some(delay))
        );
    }
    assert!(matches!(vm.queue(), Err(Error::ShutOut)));
    Ok(())
}

#[test]
#[ignore = "needs a device"]
fn a_wedged_device_is_reported_as_lost() -> Result<()> {
    let vm = open()?;
    let (queue, node) = (vm.queue()?, Node::find(None)?);
    expect_warning("wedged")?;
    let knob = |name| format!("/sys/kernel/debug/accel/{}/{name}", node.parent);
    fs::write(knob("timeout_ms"), "50").and(fs::write(knob("preempt_timeout_ms"), "50"))?;
    [
        "fail-engine-reset",
        "fail-device-reset",
        "ignore-preemption",
    ]
    .into_iter()
    .try_for_each(inject)?;
    assert!(failure(queue.run(&[Nop {}.into()])).guilty);
    assert!(matches!(vm.queue(), Err(Error::Wedged)) && vm.device().is_lost());
    drop((queue, vm));
    rebind(|| ())?;
    open()?.queue()?.run(&[])?;
    Ok(())
}

#[test]
#[ignore = "needs a device"]
fn a_device_that_goes_away_is_reported_as_lost() -> Result<()> {
    let vm = open()?;
    let (queue, gate) = (vm.queue()?, Gate::new(&vm)?);
    let stuck = queue.submit(&vm.record(&[gate.wait()])?)?;
    let buffers = [vm.buffer(8)?, vm.allocate(8, LOCAL)?];
    let transfers = vm.transfers()?;
    rebind(move || {
        assert!(stuck.wait().unwrap_err().is_device_lost() && vm.device().is_lost());
        assert_refused(vm.buffer(8), "the device is gone");
        for buffer in buffers {
            let accesses = [
                buffer.read(0, &mut [0u8]),
                buffer.sync_for_cpu(0, 8),
                buffer.write(0, &[0u8]),
                buffer.sync_for_device(0, 8),
                transfers.download(&buffer, 0, &mut [0u8], &[]),
            ];
            for access in accesses {
                assert_refused(access, "the device is gone");
            }
        }
        drop(gate);
        drop(queue);
    })?;
    open()?.queue()?.run(&[])?;
    Ok(())
}
