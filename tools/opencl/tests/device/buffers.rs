// SPDX-License-Identifier: MIT

//! Buffers of each kind, and the commands that move their bytes.

use std::sync::mpsc;

use crate::support::*;

const DOUBLE: &str = "kernel void k(global uint *x) { x[get_global_id(0)] *= 2; }";

/// The view lasts until it is given to [`unmap`].
fn map<'a>(
    bench: &Bench,
    buffer: Handle,
    flags: u64,
    offset: usize,
    words: usize,
) -> &'a mut [u32] {
    let (queue, size) = (bench.queue, words * 4);
    let pointer = make!(clEnqueueMapBuffer(
        queue,
        buffer,
        CL_TRUE,
        flags,
        offset,
        size,
        0,
        null(),
        null_mut()
    ));
    cl!(std::slice::from_raw_parts_mut(
        pointer.unwrap().cast(),
        words
    ))
}

fn unmap(bench: &Bench, buffer: Handle, view: &mut [u32]) {
    bench.event(enqueue!(
        clEnqueueUnmapMemObject(bench.queue, buffer, output(view)),
        &[]
    ));
}

#[test]
#[ignore = "needs a device"]
fn maps_of_a_sub_buffer_see_and_feed_kernels_with_every_host_pointer_flag() {
    let bench = Bench::new();
    let kernel = bench.kernel(DOUBLE);
    for (flags, skip) in [
        (CL_MEM_COPY_HOST_PTR, 0),
        (CL_MEM_COPY_HOST_PTR | CL_MEM_ALLOC_HOST_PTR, 0),
        (CL_MEM_USE_HOST_PTR, 0),
        // Too little aligned for a kernel to use as it is.
        (CL_MEM_USE_HOST_PTR, 1),
    ] {
        let mut host = vec![1u32; 96 + skip];
        let host = &mut host[skip..];
        let whole = make!(clCreateBuffer(bench.context, flags, 384, output(host))).unwrap();
        let part = make!(clCreateSubBuffer(
            whole,
            0,
            CL_BUFFER_CREATE_TYPE_REGION,
            input(&[128usize, 128])
        ))
        .unwrap();
        bench.launch(bench.queue, kernel, &[part], 32, &[]);
        let view = map(&bench, part, CL_MAP_READ | CL_MAP_WRITE, 8, 2);
        assert_eq!(view, [2, 2]);
        assert_eq!(view.as_ptr() == &host[34], flags == CL_MEM_USE_HOST_PTR);
        view[1] = 10;
        unmap(&bench, part, view);
        let view = map(&bench, whole, CL_MAP_WRITE_INVALIDATE_REGION, 0, 1);
        view[0] = 7;
        unmap(&bench, whole, view);
        bench.launch(bench.queue, kernel, &[whole], 96, &[]);

        let mut expected = [[2; 32], [4; 32], [2; 32]].concat();
        (expected[0], expected[35]) = (14, 20);
        assert_eq!(bench.read::<u32>(whole), expected, "flags {flags:#x}");
        ok!(clReleaseMemObject(part));
        ok!(clReleaseMemObject(whole));
    }
}

#[test]
#[ignore = "needs a device"]
fn boxes_are_written_copied_and_read_at_once_or_behind_an_event() {
    let bench = Bench::new();
    let source: Vec<u8> = (0..240).collect();
    let (region, origin, zero) = ([3usize, 2, 2], [1usize, 1, 1], [0usize; 3]);
    for is_held in [false, true] {
        let (first, second) = (bench.buffer(&[0u8; 256]), bench.buffer(&[0u8; 256]));
        let gate = bench.user_event();
        let waits = if is_held { &[gate][..] } else { &[] };
        let (queue, mut found) = (bench.queue, [0u8; 12]);
        let [origin, zero, region] = [&origin, &zero, &region].map(|triple| triple.as_ptr());
        bench.event(enqueue!(
            clEnqueueWriteBufferRect(
                queue,
                first,
                CL_FALSE,
                origin,
                origin,
                region,
                8,
                32,
                10,
                40,
                input(&source)
            ),
            waits
        ));
        bench.event(enqueue!(
            clEnqueueCopyBufferRect(queue, first, second, origin, zero, region, 8, 32, 5, 20),
            &[]
        ));
        bench.event(enqueue!(
            clEnqueueReadBufferRect(
                queue,
                second,
                CL_FALSE,
                zero,
                zero,
                region,
                5,
                20,
                0,
                0,
                output(&mut found)
            ),
            &[]
        ));
        ok!(clSetUserEventStatus(gate, CL_COMPLETE));
        ok!(clFinish(queue));
        assert_eq!(found, [51, 52, 53, 61, 62, 63, 91, 92, 93, 101, 102, 103]);
        assert_eq!(
            bench
                .read::<u8>(second)
                .iter()
                .filter(|&&byte| byte != 0)
                .count(),
            12
        );
    }
}

#[test]
#[ignore = "needs a device"]
fn fills_take_patterns_of_every_size() {
    let bench = Bench::new();
    let pattern: Vec<u8> = (1..=128).collect();
    for length in (0..8).map(|power| 1 << power) {
        let buffer = bench.buffer(&[0u8; 1024]);
        bench.event(enqueue!(
            clEnqueueFillBuffer(bench.queue, buffer, input(&pattern), length, 128, 640),
            &[]
        ));
        let expected = [
            vec![0; 128],
            pattern[..length].repeat(640 / length),
            vec![0; 256],
        ]
        .concat();
        assert_eq!(bench.read::<u8>(buffer), expected, "{length}");
    }
}

#[test]
#[ignore = "needs a device"]
fn large_transfers_reach_the_heap_and_another_context_s_map() {
    const WORDS: usize = 200_000;
    let (bench, other) = (Bench::new(), Bench::new());
    let values: Vec<u32> = (0..WORDS as u32).collect();
    let (buffer, foreign) = (bench.buffer(&values), other.buffer(&vec![0u32; WORDS]));
    assert!(bench.read::<u32>(buffer) == values);
    // No chip can mirror a device's mapping, so the CPU has to step in.
    let view = map(&other, foreign, CL_MAP_WRITE, 0, WORDS);
    bench.event(enqueue!(
        clEnqueueReadBuffer(bench.queue, buffer, CL_TRUE, 0, WORDS * 4, output(view)),
        &[]
    ));
    assert!(*view == values);
    ok!(clFinish(bench.queue));
}

#[test]
#[ignore = "needs a device"]
fn two_devices_share_a_buffer() {
    let bench = Bench::with_devices(2);
    let (kernel, buffer) = (bench.kernel(DOUBLE), bench.buffer(&[1u32; 64]));
    let first = bench.launch(bench.queue, kernel, &[buffer], 64, &[]);
    let second = bench.launch(bench.new_queue(1, 0), kernel, &[buffer], 64, &[first]);
    bench.launch(bench.queue, kernel, &[buffer], 64, &[second]);
    assert_eq!(bench.read::<u32>(buffer), [8; 64]);
}

#[test]
#[ignore = "needs a device"]
fn a_released_buffer_lives_until_its_commands_end() {
    unsafe extern "C" fn gone(_: Handle, sender: Handle) {
        cl!(&*sender.cast::<mpsc::Sender<()>>()).send(()).unwrap();
    }
    let bench = Bench::new();
    let (mut sender, receiver) = mpsc::channel::<()>();
    let buffer = make!(clCreateBuffer(bench.context, 0, 256, null_mut())).unwrap();
    ok!(clSetMemObjectDestructorCallback(
        buffer,
        Some(gone),
        (&raw mut sender).cast()
    ));
    let gate = bench.user_event();
    let launch = bench.launch(bench.queue, bench.kernel(DOUBLE), &[buffer], 64, &[gate]);
    ok!(clReleaseMemObject(buffer));
    assert!(receiver.try_recv().is_err());
    ok!(clSetUserEventStatus(gate, CL_COMPLETE));
    assert_eq!(outcome(launch), CL_COMPLETE);
    assert!(receiver.try_recv().is_ok());
    assert_eq!(cl!(clRetainMemObject(buffer)), CL_INVALID_MEM_OBJECT);
}
