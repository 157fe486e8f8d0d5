// SPDX-License-Identifier: MIT

//! User events, callbacks, profiling, and what the driver gets to see of a graph.

use std::sync::mpsc;
use std::time::Duration;

use crate::support::*;

const COUNT: &str = "kernel void k(global uint *x) { atomic_inc(x); }";

#[test]
#[ignore = "needs a device"]
fn a_user_event_holds_back_only_what_waits_for_it() {
    let bench = Bench::new();
    let queue = bench.new_queue(0, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
    let (kernel, counter, gate) = (
        bench.kernel(COUNT),
        bench.buffer(&[0u32]),
        bench.user_event(),
    );
    let held = bench.launch(queue, kernel, &[counter], 1, &[gate]);
    let free = bench.launch(queue, kernel, &[counter], 2, &[]);
    bench.event(enqueue!(clEnqueueBarrierWithWaitList(queue), &[]));
    let barred = bench.launch(queue, kernel, &[counter], 4, &[]);
    assert_eq!(outcome(free), CL_COMPLETE);
    assert_eq!(bench.read::<u32>(counter), [2]);
    // Neither has reached the driver, so no fence waits for the program.
    assert_eq!([status(held), status(barred)], [CL_QUEUED; 2]);
    ok!(clSetUserEventStatus(gate, CL_COMPLETE));
    assert_eq!(cl!(clSetUserEventStatus(gate, -1)), CL_INVALID_OPERATION);
    assert_eq!(outcome(barred), CL_COMPLETE);
    assert_eq!(bench.read::<u32>(counter), [7]);
}

#[test]
#[ignore = "needs a device"]
fn a_chain_over_queues_and_engines_is_with_the_driver_before_its_first_command_ends() {
    let bench = Bench::new();
    let other = bench.new_queue(0, 0);
    let spin = bench.kernel("kernel void k(global atomic_uint *x) { while (!atomic_load(x)); }");
    let (count, flag) = (bench.kernel(COUNT), bench.buffer(&[0u32]));
    let (counter, copy) = (bench.buffer(&[0u32]), bench.buffer(&[0u32]));
    let release = bench.kernel("kernel void k(global atomic_uint *x) { atomic_store(x, 1); }");

    let first = bench.launch(bench.queue, spin, &[flag], 1, &[]);
    let counted = bench.launch(other, count, &[counter], 5, &[first]);
    let copied = bench.event(enqueue!(
        clEnqueueCopyBuffer(bench.queue, counter, copy, 0, 0, 4),
        &[counted]
    ));
    let marker = bench.event(enqueue!(clEnqueueMarkerWithWaitList(other), &[copied]));
    assert_eq!(
        [first, counted, copied, marker].map(status),
        [CL_SUBMITTED; 4]
    );
    bench.launch(bench.new_queue(0, 0), release, &[flag], 1, &[]);
    assert_eq!(outcome(marker), CL_COMPLETE);
    assert_eq!([first, counted, copied].map(status), [CL_COMPLETE; 3]);
    assert_eq!(bench.read::<u32>(copy), [5]);
}

#[test]
#[ignore = "needs a device"]
fn callbacks_come_for_each_status_and_hear_of_errors() {
    unsafe extern "C" fn note(_: Handle, status: cl_int, sender: Handle) {
        cl!(Box::from_raw(sender.cast::<mpsc::Sender<cl_int>>()))
            .send(status)
            .unwrap();
    }
    let bench = Bench::new();
    let (kernel, counter) = (bench.kernel(COUNT), bench.buffer(&[0u32]));
    let failed = CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST;
    for (verdict, expected) in [
        (CL_COMPLETE, [CL_COMPLETE, CL_RUNNING, CL_SUBMITTED]),
        (-7, [failed; 3]),
    ] {
        let (gate, (sender, receiver)) = (bench.user_event(), mpsc::channel::<cl_int>());
        let launch = bench.launch(bench.queue, kernel, &[counter], 1, &[gate]);
        for due in [CL_COMPLETE, CL_RUNNING, CL_SUBMITTED] {
            ok!(clSetEventCallback(
                launch,
                due,
                Some(note),
                Box::into_raw(Box::new(sender.clone())).cast()
            ));
        }
        assert!(receiver.try_recv().is_err());
        ok!(clSetUserEventStatus(gate, verdict));
        // They may come from different threads, and so in any order.
        let mut heard = [(); 3].map(|()| receiver.recv_timeout(Duration::from_secs(120)).unwrap());
        heard.sort();
        assert_eq!(heard, expected);
    }
    ok!(clFinish(bench.queue));
    assert_eq!(bench.read::<u32>(counter), [1]);
}

#[test]
#[ignore = "needs a device"]
fn a_long_held_chain_fails_without_recursion() {
    let bench = Bench::new();
    let gate = bench.user_event();
    bench.event(enqueue!(clEnqueueMarkerWithWaitList(bench.queue), &[gate]));
    for _ in 0..20_000 {
        ok!(clEnqueueMarkerWithWaitList(
            bench.queue,
            0,
            null(),
            null_mut()
        ));
    }
    let last = bench.event(enqueue!(clEnqueueMarkerWithWaitList(bench.queue), &[]));
    ok!(clSetUserEventStatus(gate, -1));
    assert_eq!(status(last), CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST);
}

#[test]
#[ignore = "needs a device"]
fn profiling_times_follow_the_order_of_the_commands() {
    let bench = Bench::new();
    let queue = bench.new_queue(0, CL_QUEUE_PROFILING_ENABLE);
    let (kernel, counter) = (bench.kernel(COUNT), bench.buffer(&[0u32; 2]));
    let mut before = 0;
    ok!(clGetHostTimer(bench.devices[0], &mut before));
    let events = [
        bench.launch(queue, kernel, &[counter], 256, &[]),
        bench.event(enqueue!(
            clEnqueueCopyBuffer(queue, counter, counter, 0, 4, 4),
            &[]
        )),
        bench.event(enqueue!(clEnqueueMarkerWithWaitList(queue), &[])),
    ];
    ok!(clFinish(queue));
    let times = events.map(|event| -> Vec<u64> {
        let names = CL_PROFILING_COMMAND_QUEUED..=CL_PROFILING_COMMAND_COMPLETE;
        names
            .map(|name| number(info!(clGetEventProfilingInfo(event, name))))
            .collect()
    });
    assert!(
        times
            .iter()
            .all(|times| times.is_sorted() && times[0] >= before),
        "{times:?}"
    );
    assert!(
        times[0][2] < times[0][3] && times[0][3] <= times[1][2] && times[1][3] <= times[2][2],
        "{times:?}"
    );
    let plain = bench.launch(bench.queue, kernel, &[counter], 1, &[]);
    outcome(plain);
    let asked = cl!(clGetEventProfilingInfo(
        plain,
        CL_PROFILING_COMMAND_END,
        0,
        null_mut(),
        null_mut()
    ));
    assert_eq!(asked, CL_PROFILING_INFO_NOT_AVAILABLE);
}
