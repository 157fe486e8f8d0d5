// SPDX-License-Identifier: MIT

//! A failed launch names its kernel, block, thread and line.

use anyhow::Result;
use libvnpu::{Argument, Bundle, Cause, Device, Failure, Geometry, QueueOptions, Trap, Vm};

use crate::support::{chip_with, failure};

/// How each kernel goes wrong. `%g` is an address in a buffer of one page and `%s` one in shared
/// memory. `%bad` is 1 in one thread of one block, and 0 in all others.
const BUGS: [(&str, Cause, Option<Trap>); 10] = [
    (
        "mad.wide.u32 %g, %bad, 4096, %g; st.u32 [%g], 1;",
        Cause::WriteUnmapped,
        None,
    ),
    (
        "mad.wide.s32 %g, %bad, -4096, %g; ld.u32 %r, [%g];",
        Cause::ReadUnmapped,
        None,
    ),
    (
        "mad.wide.u32 %g, %bad, 4096, %g; red.add.u32 [%g], 1;",
        Cause::WriteUnmapped,
        None,
    ),
    (
        "mad.wide.u32 %g, %bad, 2, %g; st.u32 [%g], 1;",
        KERNEL,
        Some(Trap::Misaligned),
    ),
    (
        "mad.wide.u32 %s, %bad, 2, %s; ld.shared.u32 %r, [%s];",
        KERNEL,
        Some(Trap::Misaligned),
    ),
    (
        "mad.wide.u32 %s, %bad, 128, %s; st.shared.u32 [%s], 1;",
        KERNEL,
        SHARED,
    ),
    (
        "mad.wide.u32 %s, %bad, 128, %s; red.shared.add.u32 [%s], 1;",
        KERNEL,
        SHARED,
    ),
    (
        "mad.wide.u32 %s, %bad, 128, %s; cvta.shared.u64 %s, %s; ld.u8 %r, [%s];",
        KERNEL,
        SHARED,
    ),
    (
        "mad.wide.u32 %g, %bad, 8, out; ld.param.u32 %r, [%g]; st.shared.u32 [%s], %r;",
        KERNEL,
        Some(Trap::ArgumentAddress),
    ),
    ("@%p trap;", KERNEL, Some(Trap::Requested)),
];
const KERNEL: Cause = Cause::BadKernel;
const SHARED: Option<Trap> = Some(Trap::SharedAddress);

/// Runs a kernel that has `bug` on line 7 of a source, after a launch that works.
fn run(vm: &Vm, user: bool, bug: &str) -> Result<Failure> {
    let ptx = format!(
        ".version 7.0 .target sm_70 .address_size 64
        .entry fine() {{ ret; }}
        .entry _Z5buggyPi(.param .u64 out) {{
            .reg .b32 %r, %bad; .reg .b64 %g, %s; .reg .pred %p;
            .shared .b32 tile[32]; .local .b32 own;
            .loc 1 6 1
            ld.param.u64 %g, [out]; mov.u64 %s, tile; st.local.u32 [own], 0;
            setp.eq.u32 %p, %tid.x, 5; setp.eq.and.u32 %p, %tid.y, 3, %p;
            setp.eq.and.u32 %p, %tid.z, 2, %p; setp.eq.and.u32 %p, %ctaid.x, 1, %p;
            setp.eq.and.u32 %p, %ctaid.z, 2, %p; selp.u32 %bad, 1, 0, %p;
            .loc 1 7 1
            {bug}
            .loc 1 8 1
            st.local.u32 [own], 1;
        }}
        .file 1 \"a.cu\" source \"\\n\\n\\n\\n\\n\\n\\tbug(); \\033[2J\""
    );
    let queue = vm.queue_with(QueueOptions {
        kernels: true,
        user,
        ..QueueOptions::default()
    })?;
    let geometry = Geometry {
        grid: [2, 1, 3],
        block: [8, 4, 3],
        ..Geometry::default()
    };
    // Buffers that are made one after another would be neighbours.
    let buffers = [vm.buffer(4096)?, vm.buffer(4096)?, vm.buffer(4096)?];
    let module = vm.load(Bundle::compile(&ptx, None)?)?;
    let lists = [
        module.record("fine", &geometry, &[])?,
        module.record("buggy", &geometry, &[Argument::Buffer(&buffers[1])])?,
    ];
    drop(module);
    Ok(failure(queue.submit_all(&lists.each_ref(), &[])?.wait()))
}

fn each_bug_is_placed(vm: &Vm, user: bool) -> Result<()> {
    for (bug, cause, trap) in BUGS {
        let failure = run(vm, user, bug)?;
        assert_eq!((failure.cause, failure.trap()), (cause, trap), "{bug}");
        let place = "in kernel buggy, block (1,0,2), thread (5,3,2), at a.cu:7: bug();  [2J";
        assert!(failure.to_string().ends_with(place), "{bug} {failure}");
    }
    Ok(())
}

#[test]
#[ignore = "needs a device"]
fn in_a_resident_vm() -> Result<()> {
    each_bug_is_placed(&Device::open_default()?.vm()?, false)
}

#[test]
#[ignore = "needs a device"]
fn in_a_faulting_vm_on_both_kinds_of_queue() -> Result<()> {
    for setting in ["fault=switch", "fault=stall"] {
        let _chip = chip_with(&[setting])?;
        let vm = Device::open_default()?.faulting_vm()?;
        each_bug_is_placed(&vm, false)?;
        each_bug_is_placed(&vm, true)?;
    }
    Ok(())
}

#[test]
#[ignore = "needs a device"]
fn a_later_failure_of_another_command_has_no_thread() -> Result<()> {
    let vm = Device::open_default()?.vm()?;
    let fill = libvnpu::command::Fill {
        dst: 4096,
        size: 8,
        pattern: 0,
    };
    // Enough to come by the slots in which the launches failed.
    for _ in 0..4 {
        run(&vm, false, "trap;")?;
    }
    for _ in 0..4 {
        let queue = vm.queue()?;
        assert_eq!(failure(queue.run(&[fill.into()])).kernel, None);
        let mut site = libvnpu::sys::drm_vnpu_context_site {
            context: queue.handle(),
            valid: 1,
            ..Default::default()
        };
        // SAFETY: The argument holds no pointer.
        unsafe { libvnpu::sys::ioctl(vm.device(), &mut site) }.unwrap();
        assert_eq!(site.valid, 0);
    }
    Ok(())
}
