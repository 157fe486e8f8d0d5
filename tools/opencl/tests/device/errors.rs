// SPDX-License-Identifier: MIT

//! Bad arguments, and features that are absent.

use crate::support::*;

#[test]
#[ignore = "needs a device"]
fn handles_of_the_wrong_kind_or_of_nothing_are_refused() {
    let bench = Bench::new();
    let (buffer, kernel) = (
        bench.buffer(&[0u8; 8]),
        bench.kernel("kernel void k(global int *x) {}"),
    );
    for bad in [
        null_mut(),
        std::ptr::without_provenance_mut(0x1234),
        bench.devices[0],
    ] {
        assert_eq!(
            make!(clCreateBuffer(bad, 0, 8, null_mut())),
            Err(CL_INVALID_CONTEXT)
        );
        assert_eq!(cl!(clFinish(bad)), CL_INVALID_COMMAND_QUEUE);
        assert_eq!(cl!(clReleaseProgram(bad)), CL_INVALID_PROGRAM);
        assert_eq!(cl!(clWaitForEvents(1, &bad)), CL_INVALID_EVENT);
        assert_eq!(
            enqueue!(clEnqueueTask(bench.queue, bad), &[]),
            Err(CL_INVALID_KERNEL)
        );
        assert_eq!(
            enqueue!(clEnqueueTask(bench.queue, kernel), &[bad]),
            Err(CL_INVALID_EVENT_WAIT_LIST)
        );
        assert_eq!(
            enqueue!(clEnqueueCopyBuffer(bench.queue, buffer, bad, 0, 0, 1), &[]),
            Err(CL_INVALID_MEM_OBJECT)
        );
    }
    let other = Bench::new();
    assert_eq!(
        cl!(clSetKernelArg(kernel, 0, 8, input(&[bench.queue]))),
        CL_INVALID_MEM_OBJECT
    );
    assert_eq!(
        enqueue!(clEnqueueTask(other.queue, kernel), &[]),
        Err(CL_INVALID_CONTEXT)
    );
    assert_eq!(
        enqueue!(
            clEnqueueMarkerWithWaitList(other.queue),
            &[bench.user_event()]
        ),
        Err(CL_INVALID_CONTEXT)
    );
}

#[test]
#[ignore = "needs a device"]
fn ranges_that_overflow_overlap_or_are_misaligned_are_refused() {
    let bench = Bench::new();
    let (queue, buffer, mut host) = (bench.queue, bench.buffer(&[0u8; 512]), [0u8; 512]);
    for (offset, size) in [(1, 512), (usize::MAX, 2), (2, usize::MAX)] {
        let read = enqueue!(
            clEnqueueReadBuffer(queue, buffer, CL_TRUE, offset, size, output(&mut host)),
            &[]
        );
        assert_eq!(read, Err(CL_INVALID_VALUE));
    }
    let (zero, huge) = ([0usize; 3], [2, usize::MAX, 2]);
    let rect = enqueue!(
        clEnqueueCopyBufferRect(
            queue,
            buffer,
            buffer,
            zero.as_ptr(),
            zero.as_ptr(),
            huge.as_ptr(),
            0,
            0,
            0,
            0
        ),
        &[]
    );
    assert_eq!(rect, Err(CL_INVALID_VALUE));
    let part = |origin: usize| {
        make!(clCreateSubBuffer(
            buffer,
            0,
            CL_BUFFER_CREATE_TYPE_REGION,
            input(&[origin, 128])
        ))
    };
    assert_eq!(part(64), Err(CL_MISALIGNED_SUB_BUFFER_OFFSET));
    assert_eq!(part(512), Err(CL_INVALID_VALUE));
    let part = bench.own(clReleaseMemObject, part(128).unwrap());
    assert_eq!(
        enqueue!(clEnqueueCopyBuffer(queue, buffer, part, 100, 0, 64), &[]),
        Err(CL_MEM_COPY_OVERLAP)
    );
    assert_eq!(
        enqueue!(
            clEnqueueUnmapMemObject(queue, buffer, output(&mut host)),
            &[]
        ),
        Err(CL_INVALID_VALUE)
    );
    assert_eq!(
        make!(clCreateBuffer(bench.context, 0, usize::MAX, null_mut())),
        Err(CL_INVALID_BUFFER_SIZE)
    );
}

#[test]
#[ignore = "needs a device"]
fn launches_that_do_not_fit_are_refused() {
    let bench = Bench::new();
    let kernel = bench.kernel("kernel void k(local int *x) { *x = 1; }");
    let launch = |dimensions, offset: [usize; 2], size: [usize; 2], group: [usize; 2]| {
        let [offset, size, group] = [&offset, &size, &group].map(|pair| pair.as_ptr());
        enqueue!(
            clEnqueueNDRangeKernel(bench.queue, kernel, dimensions, offset, size, group),
            &[]
        )
    };
    assert_eq!(
        launch(1, [0; 2], [1; 2], [1; 2]),
        Err(CL_INVALID_KERNEL_ARGS)
    );
    ok!(clSetKernelArg(kernel, 0, usize::MAX, null()));
    assert_eq!(launch(1, [0; 2], [1; 2], [1; 2]), Err(CL_OUT_OF_RESOURCES));
    ok!(clSetKernelArg(kernel, 0, 4, null()));
    assert_eq!(
        launch(0, [0; 2], [1; 2], [1; 2]),
        Err(CL_INVALID_WORK_DIMENSION)
    );
    assert_eq!(
        launch(2, [0, usize::MAX], [1; 2], [1; 2]),
        Err(CL_INVALID_GLOBAL_OFFSET)
    );
    assert_eq!(
        launch(1, [0; 2], [2048; 2], [2048; 2]),
        Err(CL_INVALID_WORK_ITEM_SIZE)
    );
    assert_eq!(
        launch(1, [0; 2], [1 << 40; 2], [1; 2]),
        Err(CL_INVALID_GLOBAL_WORK_SIZE)
    );
    for (size, group) in [([64; 2], [64; 2]), ([3; 2], [2; 2]), ([1; 2], [0; 2])] {
        assert_eq!(
            launch(2, [0; 2], size, group),
            Err(CL_INVALID_WORK_GROUP_SIZE)
        );
    }
    assert_eq!(
        outcome(bench.event(launch(2, [0; 2], [0; 2], [1; 2]))),
        CL_COMPLETE
    );
}

#[test]
#[ignore = "needs a device"]
fn absent_features_give_their_errors() {
    let bench = Bench::new();
    let (pipe, with_il) = (
        DISPATCH.clCreatePipe.unwrap(),
        DISPATCH.clCreateProgramWithIL.unwrap(),
    );
    assert_eq!(
        make!(pipe(bench.context, 0, 4, 4, null())),
        Err(CL_INVALID_OPERATION)
    );
    assert_eq!(
        make!(with_il(bench.queue, null(), 0)),
        Err(CL_INVALID_CONTEXT)
    );
    assert_eq!(
        cl!(DISPATCH.clRetainSampler.unwrap()(bench.context)),
        CL_INVALID_SAMPLER
    );
    let on_device = [
        CL_QUEUE_PROPERTIES.into(),
        CL_QUEUE_ON_DEVICE | CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE,
        0,
    ];
    let queue = make!(clCreateCommandQueueWithProperties(
        bench.context,
        bench.devices[0],
        on_device.as_ptr()
    ));
    assert_eq!(queue, Err(CL_INVALID_QUEUE_PROPERTIES));
}
