// SPDX-License-Identifier: MIT

//! Building programs in each way, and what their kernels can do.

use std::ffi::CStr;
use std::process::Command;
use std::{env, fs};

use crate::support::*;

fn binary_of(program: Handle) -> Vec<u8> {
    let mut binary = vec![0u8; number(info!(clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES)))];
    ok!(clGetProgramInfo(
        program,
        CL_PROGRAM_BINARIES,
        8,
        output(&mut [binary.as_mut_ptr()]),
        null_mut()
    ));
    binary
}

fn from_binary(bench: &Bench, binary: &[u8]) -> Result<Handle, cl_int> {
    let (devices, mut start) = (bench.devices.as_ptr(), binary.as_ptr());
    let program = make!(clCreateProgramWithBinary(
        bench.context,
        1,
        devices,
        &binary.len(),
        &mut start,
        null_mut()
    ));
    program.map(|program| bench.own(clReleaseProgram, program))
}

fn link(bench: &Bench, options: &CStr, inputs: &[Handle]) -> (Handle, cl_int) {
    let (count, mut status) = (inputs.len() as u32, 1);
    let linked = cl!(clLinkProgram(
        bench.context,
        0,
        null(),
        options.as_ptr(),
        count,
        inputs.as_ptr(),
        None,
        null_mut(),
        &mut status
    ));
    (bench.own(clReleaseProgram, linked), status)
}

#[test]
#[ignore = "needs a device"]
fn objects_libraries_and_executables_link_and_survive_as_binaries() {
    let bench = Bench::new();
    let (header, mut name) = (
        bench.source("int twice(int); int more(int);"),
        c"sub/f.h".as_ptr(),
    );
    let mut compile = |body: &str| {
        let program = bench.source(&format!("#include <sub/f.h>\n{body}"));
        ok!(clCompileProgram(
            program,
            0,
            null(),
            c"-DSTEP=5".as_ptr(),
            1,
            &header,
            &mut name,
            None,
            null_mut()
        ));
        from_binary(&bench, &binary_of(program)).unwrap()
    };
    let main = compile("kernel void k(global int *x) { *x = twice(more(*x)); }");
    let parts = [
        compile("int twice(int x) { return 2 * x; }"),
        compile("int more(int x) { return x + STEP; }"),
    ];

    let (broken, status) = link(&bench, c"", &[main, parts[0]]);
    assert_eq!(status, CL_LINK_PROGRAM_FAILURE);
    assert!(
        bench.log(broken).contains("does not define `more`"),
        "{}",
        bench.log(broken)
    );
    let library = from_binary(
        &bench,
        &binary_of(link(&bench, c"-create-library", &parts).0),
    )
    .unwrap();
    let binary = binary_of(link(&bench, c"", &[library, main]).0);
    let program = from_binary(&bench, &binary).unwrap();
    assert_eq!(bench.build(program, ""), CL_SUCCESS);
    assert_eq!(bench.apply(bench.kernel_of(program), &[1], 1), [12]);
    assert_eq!(bench.build(program, ""), CL_INVALID_OPERATION);
    assert_eq!(
        from_binary(&bench, &binary[..binary.len() / 2]),
        Err(CL_INVALID_BINARY)
    );
}

#[test]
#[ignore = "needs a device"]
fn logs_name_the_cause() {
    let bench = Bench::new();
    for (source, options, status, said) in [
        (
            "kernel void k() { oops; }",
            "",
            CL_BUILD_PROGRAM_FAILURE,
            "program.cl:1:19: error",
        ),
        (
            "int f(void); kernel void k(global int *x) { *x = f(); }",
            "",
            CL_BUILD_PROGRAM_FAILURE,
            "does not define `f`",
        ),
        (
            "kernel void k(read_only image2d_t i) {}",
            "-cl-std=CL3.0",
            CL_BUILD_PROGRAM_FAILURE,
            "__opencl_c_images",
        ),
        ("#warning mind\n", "", CL_SUCCESS, "warning: mind"),
        (
            " ",
            "-o /x",
            CL_INVALID_BUILD_OPTIONS,
            "-o is not an option",
        ),
    ] {
        let program = bench.source(source);
        assert_eq!(bench.build(program, options), status, "{source}");
        assert!(bench.log(program).contains(said), "{}", bench.log(program));
    }
}

#[test]
#[ignore = "needs a device"]
fn a_header_that_only_the_guest_has_is_read_anew_for_each_build() {
    let (bench, folder) = (Bench::new(), tempfile::tempdir().unwrap());
    for value in [3, 4] {
        fs::write(
            folder.path().join("value.h"),
            format!("#define VALUE {value}"),
        )
        .unwrap();
        let program =
            bench.source("#include \"value.h\"\nkernel void k(global int *x) { *x = VALUE; }");
        bench.build(program, &format!("-I {}", folder.path().display()));
        assert_eq!(bench.apply(bench.kernel_of(program), &[0], 1), [value]);
    }
}

#[test]
#[ignore = "needs a device"]
fn a_kernel_tells_how_it_was_declared() {
    let bench = Bench::new();
    let kernel = bench.kernel(
        "__attribute__((reqd_work_group_size(4, 2, 1), vec_type_hint(uint4)))
        kernel void k(global const float4 *restrict input, local int *scratch, short3 step) {}",
    );
    let attributes = string(info!(clGetKernelInfo(kernel, CL_KERNEL_ATTRIBUTES)));
    assert_eq!(
        attributes,
        "reqd_work_group_size(4,2,1) vec_type_hint(uint4)"
    );
    assert_eq!(
        string(info!(clGetKernelArgInfo(
            kernel,
            0,
            CL_KERNEL_ARG_TYPE_NAME
        ))),
        "float4*"
    );
    assert_eq!(
        string(info!(clGetKernelArgInfo(kernel, 2, CL_KERNEL_ARG_NAME))),
        "step"
    );
    assert_eq!(
        number::<u64>(info!(clGetKernelArgInfo(
            kernel,
            0,
            CL_KERNEL_ARG_TYPE_QUALIFIER
        ))),
        3
    );
    assert_eq!(
        number::<u32>(info!(clGetKernelArgInfo(
            kernel,
            1,
            CL_KERNEL_ARG_ADDRESS_QUALIFIER
        ))),
        CL_KERNEL_ARG_ADDRESS_LOCAL
    );
    assert_eq!(
        [6, 8].map(|size| cl!(clSetKernelArg(kernel, 2, size, input(&[0u64])))),
        [CL_INVALID_ARG_SIZE, CL_SUCCESS]
    );
}

#[test]
#[ignore = "needs a device"]
fn offsets_local_arguments_doubles_and_wide_atomics_work_together() {
    let bench = Bench::new();
    let kernel = bench.kernel(
        "kernel void k(global atomic_ulong *sums, local double *scratch) {
            size_t i = get_local_linear_id(), count = get_local_size(0) * get_enqueued_local_size(1);
            scratch[i] = get_global_id(0) * 0x1p33 + get_global_id(1);
            work_group_barrier(CLK_LOCAL_MEM_FENCE);
            atomic_fetch_add(&sums[0], (ulong)scratch[count - 1 - i]);
            atom_max((global ulong *)&sums[1], get_global_linear_id() << 40 | get_work_dim());
            ulong seen = atomic_load_explicit(&sums[2], memory_order_relaxed);
            while (!atomic_compare_exchange_weak(&sums[2], &seen, seen + ctz(8)));
        }",
    );
    let sums = bench.buffer(&[0u64; 3]);
    ok!(clSetKernelArg(kernel, 0, 8, input(&[sums])));
    ok!(clSetKernelArg(kernel, 1, 8 * 8, null()));
    let [offset, size, group] = [&[10usize, 100], &[8, 4], &[4, 2]].map(|pair| pair.as_ptr());
    bench.event(enqueue!(
        clEnqueueNDRangeKernel(bench.queue, kernel, 2, offset, size, group),
        &[]
    ));
    let total = ((10..18).sum::<u64>() << 33) * 4 + (100..104).sum::<u64>() * 8;
    assert_eq!(bench.read::<u64>(sums), [total, 31 << 40 | 2, 96]);
}

/// Runs `body` in another process as the test `name`, and there returns nothing. Here it returns
/// that process's standard output.
fn output_of(name: &str, body: impl FnOnce()) -> Option<String> {
    const CHILD: &str = "VNPU_TEST_PRINTS";
    if env::var_os(CHILD).is_some() {
        body();
        return None;
    }
    let mut child = Command::new(env::current_exe().unwrap());
    let child = child.args(["--ignored", name]).env(CHILD, "1");
    let child = child.output().unwrap();
    let printed = String::from_utf8(child.stdout).unwrap();
    assert!(child.status.success(), "{printed}");
    Some(printed)
}

#[test]
#[ignore = "needs a device"]
fn printf_reaches_the_standard_output() {
    let Some(printed) = output_of("printf_reaches", || {
        let bench = Bench::new();
        let kernel = bench.kernel(
            r#"#pragma OPENCL EXTENSION cl_khr_fp16 : enable
            kernel void k(global int *x) {
                int i = get_global_id(0);
                x[i] = printf("%g %v2hg <%d|%5.2f|%s|%c|%#lx|%v3hhd|%%|%.1v2hlf|%hhu|%v2ld>",
                              (half)0.5f, (half2)(i, -0x1p-15f), -i, 1.5f, "text",
                              'a' + i, 1ul << 40, (char3)(1, -2, i), (float2)(i, 2), 257, (long2)(-3));
            }"#,
        );
        assert_eq!(bench.apply(kernel, &[9, 9], 2), [0, 0]);
    }) else {
        return;
    };
    let expected = "0.5 0,-3.05176e-05 <0| 1.50|text|a|0x10000000000|1,-2,0|%|0.0,2.0|1|-3,-3>\
                    0.5 1,-3.05176e-05 <-1| 1.50|text|b|0x10000000000|1,-2,1|%|1.0,2.0|1|-3,-3>";
    assert!(printed.contains(expected), "{printed:?}");
}

#[test]
#[ignore = "needs a device"]
fn queued_launches_that_print_hold_little_memory() {
    const LAUNCHES: u32 = 100;
    let Some(printed) = output_of("queued_launches_that_print", || {
        let bench = Bench::new();
        let device = libvnpu::Device::open_default().unwrap();
        let used = || device.memory().unwrap().system.used;
        let kernel = bench.kernel(r#"kernel void k(global int *x) { printf("<%d>", x[0]++); }"#);
        let (gate, count, before) = (bench.user_event(), bench.buffer(&[0u32]), used());
        for _ in 0..LAUNCHES {
            bench.launch(bench.queue, kernel, &[count], 1, &[gate]);
        }
        assert!(used() < before + (8 << 20));
        ok!(clSetUserEventStatus(gate, CL_COMPLETE));
        assert!(used() < before + (8 << 20));
        ok!(clFinish(bench.queue));

        // Launches that fail, and those that are cancelled behind them, give their logs back.
        let queue = bench.new_queue(0, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
        let gate = bench.user_event();
        let events = [[null_mut(), bench.buffer(&[0u32])]; 8]
            .map(|pair| pair.map(|buffer| bench.launch(queue, kernel, &[buffer], 1, &[gate])));
        ok!(clSetUserEventStatus(gate, CL_COMPLETE));
        let outcomes = events.map(|pair| pair.map(outcome));
        assert_eq!(outcomes, [[CL_OUT_OF_RESOURCES, CL_COMPLETE]; 8]);
    }) else {
        return;
    };
    let expected: String = (0..LAUNCHES).map(|count| format!("<{count}>")).collect();
    assert!(printed.contains(&expected), "{printed:?}");
    assert_eq!(printed.matches('<').count(), LAUNCHES as usize + 8);
}
