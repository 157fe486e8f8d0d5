// SPDX-License-Identifier: MIT

//! Shared virtual memory, and its absence in a resident VM.

use std::sync::atomic::{AtomicU32, Ordering};

use crate::support::*;

#[test]
#[ignore = "needs a device"]
fn a_kernel_walks_a_list_on_the_heap_or_svm_is_refused() {
    #[repr(C)]
    struct Node(Option<Box<Node>>, u64);

    let bench = Bench::new();
    let kernel = bench.kernel(
        "typedef struct Node { global struct Node *next; ulong value; } Node;
        kernel void k(global void *first, global ulong *sum) {
            for (global Node *node = first; node; node = node->next)
                *sum += node->value++;
        }",
    );
    let list = (1..=100).fold(None, |next, value| Some(Box::new(Node(next, value))));
    let list = Box::into_raw(list.unwrap());
    let sums = cl!(clSVMAlloc(bench.context, CL_MEM_READ_WRITE, 16, 0));
    let set = cl!(clSetKernelArgSVMPointer(kernel, 0, list.cast()));
    if !bench.has_svm() {
        return assert_eq!((sums, set), (null_mut(), CL_INVALID_OPERATION));
    }
    ok!(clSetKernelArgSVMPointer(kernel, 1, sums));
    let (queue, mut found) = (bench.queue, [0u64; 2]);
    bench.event(enqueue!(
        clEnqueueSVMMemFill(queue, sums, input(&[7u64]), 8, 16),
        &[]
    ));
    bench.launch(queue, kernel, &[], 1, &[]);
    bench.event(enqueue!(
        clEnqueueSVMMemcpy(queue, CL_FALSE, output(&mut found), sums, 16),
        &[]
    ));
    bench.event(enqueue!(
        clEnqueueSVMFree(queue, 1, [sums].as_mut_ptr(), None, null_mut()),
        &[]
    ));
    ok!(clFinish(queue));
    assert_eq!((found, cl!(Box::from_raw(list)).1), ([5057, 7], 101));

    // The host and a running kernel take turns.
    let turns = bench.kernel(
        "kernel void k(global atomic_uint *turn) {
            for (uint mine = 0; mine < 6; mine += 2) {
                while (atomic_load_explicit(turn, memory_order_acquire, memory_scope_all_devices) != mine);
                atomic_store_explicit(turn, mine + 1, memory_order_release, memory_scope_all_devices);
            }
        }",
    );
    let turn = AtomicU32::new(0);
    ok!(clSetKernelArgSVMPointer(turns, 0, turn.as_ptr().cast()));
    let launch = bench.launch(queue, turns, &[], 1, &[]);
    for mine in [1, 3, 5] {
        while turn
            .compare_exchange(mine, mine + 1, Ordering::AcqRel, Ordering::Acquire)
            .is_err()
        {
            assert!(status(launch) >= CL_COMPLETE);
            std::thread::yield_now();
        }
    }
    assert_eq!(outcome(launch), CL_COMPLETE);
}
