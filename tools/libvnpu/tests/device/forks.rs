// SPDX-License-Identifier: MIT

//! What a forked child can do with its parent's objects: drop them.

use std::fs;

use anyhow::Result;
use libvnpu::{Bundle, Device, Geometry, QueueOptions, Vm};

use crate::child::succeeds_in_child;
use crate::support::*;

/// A VM of each kind, and whether to give it a user queue.
fn each_kind() -> Result<[(Vm, bool); 4]> {
    let device = Device::open_default()?;
    // SAFETY: The tests' commands use only buffers.
    let sva = || unsafe { device.sva_vm() };
    Ok([
        (device.vm()?, false),
        (device.faulting_vm()?, true),
        (sva()?, false),
        (sva()?, true),
    ])
}

fn options(user: bool) -> QueueOptions {
    QueueOptions {
        user,
        ..QueueOptions::default()
    }
}

#[test]
#[ignore = "needs a device"]
fn a_child_has_no_way_to_the_rings_commands_or_doorbells() -> Result<()> {
    let ways_in = || {
        let files = fs::read_dir("/proc/self/fd").unwrap();
        let files = files.filter_map(|file| fs::read_link(file.ok()?.path()).ok());
        let maps = fs::read_to_string("/proc/self/maps").unwrap();
        let all = files.map(|file| file.display().to_string());
        let all = all.chain(maps.lines().map(String::from));
        Vec::from_iter(all.filter(|it| it.contains("/dev/accel") || it.contains("dmabuf")))
    };
    for (vm, user) in each_kind()? {
        let queue = vm.queue_with(options(user))?;
        let buffer = vm.import(vm.allocate(8, SHAREABLE)?.export()?)?;
        let list = vm.record(&[fill(&buffer, 4)])?;
        assert!(ways_in().len() >= 4);
        assert!(succeeds_in_child(|| assert_eq!(ways_in(), [""; 0])));
        queue.submit(&list)?.wait()?;
        assert_eq!(word(&buffer), 4);
    }
    Ok(())
}

#[test]
#[ignore = "needs a device"]
fn a_child_is_refused_its_parents_objects_and_can_make_its_own() -> Result<()> {
    const PTX: &str = ".version 7.0 .target sm_70 .address_size 64 .entry k() { ret; }";
    const REFUSAL: &str = "a forked child cannot use";
    for (vm, user) in each_kind()? {
        let (queue, transfers) = (vm.queue_with(options(user))?, vm.transfers()?);
        let (gate, buffer) = (Gate::new(&vm)?, vm.allocate(8, SHAREABLE)?);
        let module = vm.load(Bundle::compile(PTX, None).unwrap())?;
        let list = vm.record(&[gate.wait(), fill(&buffer, 4)])?;
        let event = queue.submit(&list)?;
        let mut all = Some((vm, queue, transfers, buffer, module, list, event));

        assert!(succeeds_in_child(|| {
            let (vm, queue, transfers, buffer, module, list, event) = all.take().unwrap();
            assert_refused(queue.submit(&list), REFUSAL);
            assert_refused(queue.finish(), REFUSAL);
            assert_refused(queue.status(), REFUSAL);
            assert_refused(event.wait(), REFUSAL);
            assert_refused(buffer.to_vec::<u8>(), REFUSAL);
            assert_refused(buffer.write(0, &[1u8]), REFUSAL);
            assert_refused(buffer.export(), REFUSAL);
            assert_refused(transfers.upload(&buffer, 0, &[1u8], &[]), REFUSAL);
            assert_refused(module.record("k", &Geometry::linear(1, 1), &[]), REFUSAL);
            assert_refused(vm.buffer(8), REFUSAL);
            assert_refused(vm.record_raw(&[]), REFUSAL);
            assert_refused(vm.queue(), REFUSAL);
            assert_refused(vm.device().vm(), REFUSAL);
            assert!(buffer.as_ptr().is_null() && queue.ring().is_none());

            // These may get the addresses of the parent's buffers, which must leave them alone.
            let own = open().unwrap();
            let buffers = [(); 16].map(|()| own.buffer(8).unwrap());
            let copies = copy_queue(&own).unwrap();
            assert_refused(copies.submit_all(&[], &[&event]), REFUSAL);
            drop((vm, queue, transfers, buffer, module, list, event));
            let fills = buffers.each_ref().map(|buffer| fill(buffer, 6));
            copies.run(&fills).unwrap();
            assert_eq!(buffers.each_ref().map(word), [6; 16]);
        }));

        let (.., buffer, _, _, event) = all.unwrap();
        gate.open()?;
        event.wait()?;
        assert_eq!((word(&buffer), buffer.placement()?.is_some()), (4, true));
    }
    Ok(())
}
