// SPDX-License-Identifier: MIT

//! What a fault or a reset does to events, and that the program can go on.

use std::process::Command;

use crate::child::succeeds_in_child;
use crate::support::*;

const STORE: &str = "kernel void k(global uint *x) { x[get_global_id(0)] += 1; }";
const DEPENDED: cl_int = CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST;

#[test]
#[ignore = "needs a device"]
fn a_fault_fails_its_dependents_and_nothing_else() {
    let bench = Bench::new();
    let queue = bench.new_queue(0, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
    let (kernel, gate) = (bench.kernel(STORE), bench.user_event());
    let spoiled = bench.buffer(&[0u32]);
    // The gate lets all go at once, so some of the others land behind the fault on its lane.
    let fault = bench.launch(queue, kernel, &[null_mut()], 1, &[gate]);
    let dependent = bench.launch(bench.queue, kernel, &[spoiled], 1, &[fault]);
    let counters = [(); 16].map(|()| bench.buffer(&[0u32]));
    let others = counters.map(|counter| bench.launch(queue, kernel, &[counter], 1, &[gate]));
    ok!(clSetUserEventStatus(gate, CL_COMPLETE));
    assert_eq!(
        [fault, dependent].map(outcome),
        [CL_OUT_OF_RESOURCES, DEPENDED]
    );
    assert_eq!(others.map(outcome), [CL_COMPLETE; 16]);
    assert!(REPORTS
        .lock()
        .unwrap()
        .last()
        .unwrap()
        .contains("unmapped address"));

    // An in-order queue passes a failure on until it is finished, however late a command comes.
    assert_eq!(
        outcome(bench.launch(bench.queue, kernel, &[spoiled], 1, &[])),
        DEPENDED
    );
    assert_eq!(
        [queue, queue].map(|queue| cl!(clFinish(queue))),
        [CL_OUT_OF_RESOURCES, CL_SUCCESS]
    );
    ok!(clFinish(bench.queue));
    assert_eq!(bench.read::<u32>(spoiled), [0]);
    assert!(counters
        .iter()
        .all(|&counter| bench.read::<u32>(counter) == [1]));
}

#[test]
#[ignore = "needs a device"]
fn after_a_reset_a_new_context_works() {
    let bench = Bench::new();
    let (kernel, buffer) = (bench.kernel(STORE), bench.buffer(&[0u32]));
    let inject = Command::new("vnpu")
        .args(["inject", "ignore-preemption"])
        .status();
    assert!(inject.unwrap().success());
    let hung = bench.launch(bench.queue, kernel, &[buffer], 1, &[]);
    let dependent = bench.launch(bench.queue, kernel, &[buffer], 1, &[]);
    // Its job wants the engine, which has the driver find the hang even where there is no time limit.
    let fresh = Bench::new();
    assert_eq!(fresh.apply(fresh.kernel(STORE), &[4u32], 1), [5]);
    assert_eq!(
        [hung, dependent].map(outcome),
        [CL_OUT_OF_RESOURCES, DEPENDED]
    );
}

#[test]
#[ignore = "needs a device"]
fn an_injected_hang_times_out() {
    let inject = |arguments: &[&str]| {
        let status = Command::new("vnpu").arg("inject").args(arguments).status();
        assert!(status.unwrap().success());
    };
    let limits = libvnpu::Device::open_default().unwrap().limits().unwrap();
    inject(&["hang", "--timeout-ms", "500"]);
    // In a child, which can be ended if the hang is not.
    let succeeded = succeeds_in_child(|| {
        let bench = Bench::new();
        let (kernel, buffer) = (bench.kernel(STORE), bench.buffer(&[0u32]));
        bench.launch(bench.queue, kernel, &[buffer], 1, &[]);
        assert_eq!(cl!(clFinish(bench.queue)), CL_OUT_OF_RESOURCES);
        let report = REPORTS.lock().unwrap().pop().unwrap();
        assert!(report.contains("timed out"), "{report}");
    });
    inject(&["--clear", "--timeout-ms", &limits.timeout_ms.to_string()]);
    assert!(succeeded);
}

#[test]
#[ignore = "needs a device"]
fn a_forked_child_is_refused_its_parents_queue_and_can_make_its_own() {
    let bench = Bench::new();
    let (kernel, buffer) = (bench.kernel(STORE), bench.buffer(&[0u32]));
    assert_eq!(
        outcome(bench.launch(bench.queue, kernel, &[buffer], 1, &[])),
        CL_COMPLETE
    );
    let gate = bench.user_event();
    let pending = bench.launch(bench.new_queue(0, 0), kernel, &[buffer], 1, &[gate]);

    assert!(succeeds_in_child(|| {
        let launched = enqueue!(
            clEnqueueNDRangeKernel(bench.queue, kernel, 1, null(), &1, null()),
            &[]
        );
        assert_eq!(cl!(clFinish(bench.queue)), CL_INVALID_COMMAND_QUEUE);
        assert_eq!(launched, Err(CL_INVALID_COMMAND_QUEUE));
        assert_eq!(cl!(clWaitForEvents(1, &pending)), CL_INVALID_EVENT);
        ok!(clReleaseMemObject(buffer));
        ok!(clReleaseCommandQueue(bench.queue));
        let own = Bench::new();
        assert_eq!(own.apply(own.kernel(STORE), &[4u32], 1), [5]);
    }));

    ok!(clSetUserEventStatus(gate, CL_COMPLETE));
    assert_eq!(outcome(pending), CL_COMPLETE);
    assert_eq!(bench.read::<u32>(buffer), [2]);
}
