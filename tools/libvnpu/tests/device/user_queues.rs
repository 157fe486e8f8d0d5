// SPDX-License-Identifier: MIT

//! Queues that are fed through a ring and a doorbell.

use std::fs;
use std::path::PathBuf;

use libvnpu::command::{CopyBytes, Delay, Fill, WaitValue, WriteValue};
use libvnpu::{Bundle, Cause, Device, Engine, Error, Geometry, Queue, QueueOptions, Vm};

const COUNT: &str = ".version 7.0 .target sm_70 .address_size 64 .global .u32 total; \
                     .entry count() { red.add.u32 [total], 1; }";

fn faulting_vm() -> Vm {
    Device::open_default().unwrap().faulting_vm().unwrap()
}

fn options(engine: Engine, user: bool) -> QueueOptions {
    QueueOptions {
        engine,
        kernels: engine == Engine::Compute,
        user,
        ..QueueOptions::default()
    }
}

fn user_queue(vm: &Vm) -> Queue {
    vm.queue_with(options(Engine::Compute, true)).unwrap()
}

/// The system calls that this thread makes in `work`, as the kernel traces them.
fn system_calls(work: impl FnOnce()) -> usize {
    let tracer = PathBuf::from("/sys/kernel/tracing/instances/user_queues");
    fs::create_dir(&tracer).unwrap();
    let write = |name: &str, text: &str| fs::write(tracer.join(name), text).unwrap();
    let thread = fs::read_link("/proc/thread-self").unwrap();
    write(
        "set_event_pid",
        thread.file_name().unwrap().to_str().unwrap(),
    );
    write("events/raw_syscalls/sys_enter/enable", "1");
    let mut marker = fs::File::create(tracer.join("trace_marker")).unwrap();
    let mut mark = || std::io::Write::write_all(&mut marker, b"boundary").unwrap();
    mark();
    work();
    mark();
    drop(marker);
    write("tracing_on", "0");
    let trace = fs::read_to_string(tracer.join("trace")).unwrap();
    fs::remove_dir(&tracer).unwrap();
    let [_, between, _] = trace.split("boundary").collect::<Vec<_>>()[..] else {
        panic!("the trace has lost a marker");
    };
    // One is the write of the second marker.
    between.matches("sys_enter:").count() - 1
}

#[test]
#[ignore = "needs a device"]
fn ten_thousand_launches_make_no_system_call_on_pci() {
    let vm = faulting_vm();
    let module = vm.load(Bundle::compile(COUNT, None).unwrap()).unwrap();
    let launch = module
        .record("count", &Geometry::linear(1, 1), &[])
        .unwrap();
    let calls = |user, launches| {
        let queue = vm.queue_with(options(Engine::Compute, user)).unwrap();
        queue.submit(&launch).unwrap().wait().unwrap();
        let calls =
            system_calls(|| (0..launches).for_each(|_| drop(queue.submit(&launch).unwrap())));
        queue.finish().unwrap();
        calls
    };
    assert_eq!(calls(false, 10), 10);
    // The soft chip sleeps when its ring runs dry, and then takes a call to wake.
    let is_pci = std::env::var("VNPU_BACKEND").unwrap() == "pci";
    let launches = if is_pci { 10_000 } else { 500 };
    let made = calls(true, launches);
    assert!(!is_pci || made == 0, "{made} system calls");
    assert_eq!(
        module.variable("total").unwrap().0.to_vec::<u32>().unwrap(),
        [launches as u32 + 12]
    );
}

#[test]
#[ignore = "needs a device"]
fn semaphores_order_queues_and_a_full_ring_waits_for_room() {
    let _chip = crate::support::chip_with(&["coherent=0", "hw_sched=1"]).unwrap();
    const MORE_THAN_A_RING: u64 = 17_000;
    let vm = faulting_vm();
    let (waiter, signaller) = (
        user_queue(&vm),
        vm.queue_with(options(Engine::Copy, true)).unwrap(),
    );
    let words = vm.buffer(24).unwrap();
    let [address, src, dst] = [0, 8, 16].map(|offset| words.address() + offset);
    let wait = [
        WaitValue { address, value: 1 }.into(),
        CopyBytes { dst, src, size: 8 }.into(),
    ];
    let copied = waiter.submit(&vm.record(&wait).unwrap()).unwrap();
    assert!(!copied.is_done().unwrap());

    let nothing = vm.record(&[]).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| (0..MORE_THAN_A_RING).for_each(|_| drop(waiter.submit(&nothing).unwrap())));
        while waiter.ring().unwrap().put < 1 << 14 {
            std::thread::yield_now();
        }
        let fill = Fill {
            dst: src,
            size: 8,
            pattern: 7,
        };
        signaller
            .run(&[fill.into(), WriteValue { address, value: 1 }.into()])
            .unwrap();
    });
    waiter.finish().unwrap();
    assert_eq!(words.to_vec::<u64>().unwrap(), [1, 7, 7]);
    assert_eq!(waiter.ring().unwrap().get, MORE_THAN_A_RING + 1);
}

#[test]
#[ignore = "needs a device"]
fn a_wait_is_not_interrupted_for_the_entries_before_its_own() {
    let vm = faulting_vm();
    let (queue, gate) = (user_queue(&vm), crate::support::Gate::new(&vm).unwrap());
    let nanoseconds = 20_000;
    let [wait, brief] = [gate.wait(), Delay { nanoseconds }.into()].map(|c| vm.record(&[c]));
    let mut lists = vec![wait.as_ref().unwrap()];
    lists.resize(5000, brief.as_ref().unwrap());
    let last = queue.submit_all(&lists, &[]).unwrap();
    let interrupts = || vm.device().statistics().unwrap().interrupts;
    let before = interrupts();
    gate.open().unwrap();
    last.wait().unwrap();
    let taken = interrupts() - before;
    assert!(taken < 25, "{taken} interrupts");
}

#[test]
#[ignore = "needs a device"]
fn failures_and_misuse_are_explained() {
    let vm = faulting_vm();
    let says = |error: Error, text| assert!(error.to_string().contains(text), "{error}");
    says(
        vm.device()
            .vm()
            .unwrap()
            .queue_with(options(Engine::Copy, true))
            .unwrap_err(),
        "faulting VM",
    );

    let (queue, ordinary) = (user_queue(&vm), vm.queue().unwrap());
    let stray = Fill {
        dst: 1 << 20,
        size: 8,
        pattern: 0,
    };
    let list = vm.record(&[stray.into()]).unwrap();
    let (rung, submitted) = (
        queue.submit(&list).unwrap(),
        ordinary.submit(&list).unwrap(),
    );
    says(
        vm.queue()
            .unwrap()
            .submit_after(&list, &[&rung])
            .unwrap_err(),
        "WaitValue",
    );
    says(
        user_queue(&vm)
            .submit_after(&list, &[&submitted])
            .unwrap_err(),
        "WaitValue",
    );
    let Err(Error::Failed(failure)) = rung.wait() else {
        panic!("the stray write did not fail");
    };
    assert_eq!(
        (failure.cause, failure.seqno, failure.command),
        (Cause::WriteUnmapped, 1, Some(stray.into()))
    );
    user_queue(&vm).run(&[]).unwrap();
}
