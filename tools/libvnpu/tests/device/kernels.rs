// SPDX-License-Identifier: MIT

//! Launches through the driver. What kernels compute is tested on the host, with the compiler.

use libvnpu::command::Fill;
use libvnpu::{Argument, Bundle, Cause, Device, Error, Geometry, Module, Queue, QueueOptions, Vm};

use crate::support::{mappings, word, Gate};

const PTX: &str = "
.version 7.0 .target sm_70 .address_size 64
.global .u32 step = 3;

// Counts until *gate is set, in a register and in shared and local memory, which must agree.
.entry count(.param .u64 gate, .param .u64 out) {
    .reg .b32 %r<6>; .reg .b64 %d<3>; .reg .pred %p;
    .shared .b32 common[256]; .local .b32 own;
    ld.param.u64 %d0, [gate]; ld.param.u64 %d1, [out];
    mov.u32 %r0, %tid.x; mad.wide.u32 %d1, %r0, 4, %d1; mad.wide.u32 %d2, %r0, 4, common;
    ld.global.u32 %r1, [step];
    st.shared.u32 [%d2], %r0; st.local.u32 [own], %r0;
again:
    add.u32 %r0, %r0, %r1; red.shared.add.u32 [%d2], %r1;
    ld.local.u32 %r2, [own]; add.u32 %r2, %r2, %r1; st.local.u32 [own], %r2;
    red.add.u32 [%d0+8], 1; membar.sys;
    ld.volatile.u32 %r3, [%d0]; setp.eq.u32 %p, %r3, 0; @%p bra again;
    ld.shared.u32 %r4, [%d2]; sub.u32 %r4, %r4, %r0; sub.u32 %r2, %r2, %r0;
    or.b32 %r4, %r4, %r2; add.u32 %r4, %r4, %r1; st.u32 [%d1], %r4;
}

// Even and odd lanes swap the logarithms of 2 to the power of their numbers, in two branches.
.entry swap(.param .u64 out) {
    .reg .b32 %r<3>; .reg .b64 %d; .reg .pred %p;
    ld.param.u64 %d, [out]; mov.u32 %r0, %tid.x; mad.wide.u32 %d, %r0, 4, %d;
    shl.b32 %r1, 1, %r0; cvt.rn.f32.u32 %r1, %r1; lg2.approx.f32 %r1, %r1;
    and.b32 %r0, %r0, 1; setp.eq.u32 %p, %r0, 0;
    @%p shfl.sync.bfly.b32 %r2, %r1, 1, 31, -1;
    @!%p shfl.sync.bfly.b32 %r2, %r1, 1, 31, -1;
    st.f32 [%d], %r2;
}

// Adds one to *total, by way of local memory.
.entry bump(.param .u64 total) {
    .reg .b32 %r; .reg .b64 %d; .local .b32 own[64];
    ld.param.u64 %d, [total];
    st.local.u32 [own], 1; ld.local.u32 %r, [own]; red.add.u32 [%d], %r;
}

.entry stray() { .reg .b32 %r; ld.shared.u32 %r, [64]; }
.entry endless() { again: bra again; }
";

fn set_up(vm: &Vm) -> (Module, Queue) {
    let options = QueueOptions {
        kernels: true,
        ..QueueOptions::default()
    };
    (
        vm.load(Bundle::compile(PTX, None).unwrap()).unwrap(),
        vm.queue_with(options).unwrap(),
    )
}

#[test]
#[ignore = "needs a device"]
fn a_running_kernel_is_preempted_and_resumes() {
    let vm = Device::open_default().unwrap().faulting_vm().unwrap();
    let (module, queue) = set_up(&vm);
    let (variables, offset) = module.variable("step").unwrap();
    variables.write(offset, &[7u32]).unwrap();
    let (gate, out) = (vm.buffer(16).unwrap(), vm.buffer(4 * 256).unwrap());
    let arguments = [Argument::Buffer(&gate), Argument::Buffer(&out)];
    let list = module
        .record("count", &Geometry::linear(1, 256), &arguments)
        .unwrap();
    let counting = queue.submit(&list).unwrap();

    // The kernel ends only once another queue has had the same engine.
    while gate.to_vec::<u32>().unwrap()[2] == 0 {
        assert!(!counting
            .wait_for(std::time::Duration::from_millis(1))
            .unwrap());
    }
    let open = Fill {
        dst: gate.address(),
        size: 4,
        pattern: 1,
    };
    vm.queue().unwrap().run(&[open.into()]).unwrap();
    counting.wait().unwrap();
    assert_eq!(out.to_vec::<u32>().unwrap(), [7; 256]);
    assert!(queue.status().unwrap().preemptions > 0);
}

#[test]
#[ignore = "needs a device"]
fn lanes_meet_across_branches_on_the_device_too() {
    let vm = Device::open_default().unwrap().vm().unwrap();
    let ((module, queue), out) = (set_up(&vm), vm.buffer(4 * 32).unwrap());
    let list = module.record("swap", &Geometry::linear(1, 32), &[Argument::Buffer(&out)]);
    queue.submit(&list.unwrap()).unwrap().wait().unwrap();
    let expected: Vec<_> = (0..32u8).map(|lane| f32::from(lane ^ 1)).collect();
    assert_eq!(out.to_vec::<f32>().unwrap(), expected);
}

#[test]
#[ignore = "needs a device"]
fn a_launch_with_local_memory_runs_on_two_queues_at_once() {
    let vm = Device::open_default().unwrap().faulting_vm().unwrap();
    let ((module, first), (_, second)) = (set_up(&vm), set_up(&vm));
    let (gate, out) = (vm.buffer(16).unwrap(), vm.buffer(4 * 32).unwrap());
    let arguments = [Argument::Buffer(&gate), Argument::Buffer(&out)];
    let list = module
        .record("count", &Geometry::linear(1, 32), &arguments)
        .unwrap();
    let events = [&first, &second].map(|queue| queue.submit(&list).unwrap());
    // Each has then counted between two turns of the other, page faults aside.
    for queue in [&first, &second] {
        while queue.status().unwrap().preemptions < 8 {
            let moment = std::time::Duration::from_millis(1);
            assert!(!events[0].wait_for(moment).unwrap());
        }
    }
    gate.write(0, &[1u32]).unwrap();
    events.iter().for_each(|event| event.wait().unwrap());
    assert_eq!(out.to_vec::<u32>().unwrap(), [3; 32]);
}

#[test]
#[ignore = "needs a device"]
fn queued_launches_share_their_mappings() {
    const LAUNCHES: u64 = 500;
    let vm = Device::open_default().unwrap().faulting_vm().unwrap();
    let (module, queue) = set_up(&vm);
    let (gate, total) = (Gate::new(&vm).unwrap(), vm.buffer(8).unwrap());
    drop(queue.submit(&vm.record(&[gate.wait()]).unwrap()).unwrap());
    let before = mappings();
    for _ in 0..LAUNCHES {
        let list = module.record("bump", &Geometry::linear(1, 1), &[(&total).into()]);
        drop(queue.submit(&list.unwrap()).unwrap());
    }
    assert!(mappings() < before + 25, "{before} to {}", mappings());
    gate.open().unwrap();
    queue.finish().unwrap();
    assert_eq!(word(&total), LAUNCHES);
}

#[test]
#[ignore = "needs a device"]
fn a_launch_keeps_a_buffer_that_it_is_given_the_address_of() {
    let vm = Device::open_default().unwrap().vm().unwrap();
    let (module, queue) = set_up(&vm);
    let first = vm.buffer(8).unwrap();
    let address = first.address() + 4;
    let list = module.record(
        "bump",
        &Geometry::linear(1, 1),
        &[Argument::value(&address)],
    );
    drop(first);
    let second = vm.buffer(8).unwrap();
    queue.submit(&list.unwrap()).unwrap().wait().unwrap();
    assert_eq!(word(&second), 0);
}

#[test]
#[ignore = "needs a device"]
fn a_bad_kernel_fails_its_own_job() {
    let _timeout = crate::support::set_timeout(1000).unwrap();
    let vm = Device::open_default().unwrap().vm().unwrap();
    for (name, cause, text) in [
        (
            "stray",
            Cause::BadKernel,
            "bad shared address at instruction 0",
        ),
        ("endless", Cause::Timeout, "timed out"),
    ] {
        let (module, queue) = set_up(&vm);
        let list = module.record(name, &Geometry::linear(1, 1), &[]).unwrap();
        let refusal = vm.queue().unwrap().submit(&list).unwrap_err();
        assert!(refusal.to_string().contains("`kernels`"), "{refusal}");

        let Err(Error::Failed(failure)) = queue.submit(&list).unwrap().wait() else {
            panic!("{name} did not fail");
        };
        assert_eq!(failure.cause, cause);
        assert!(failure.to_string().contains(text), "{failure}");

        let empty = module.record(name, &Geometry::linear(0, 1), &[]).unwrap();
        set_up(&vm).1.submit(&empty).unwrap().wait().unwrap();
    }
}
