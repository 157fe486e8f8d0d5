// SPDX-License-Identifier: MIT

//! Seven OpenCL kernels on the PCI device, beside PoCL on one thread of the host.
//!
//! Both sides run [`client`], through Debian's loader, and time the kernels by event profiling.

use std::path::PathBuf;
use std::process::Command;
use std::{env, ptr};

use anyhow::{anyhow, ensure, Context as _, Result};
use opencl3::command_queue::{CommandQueue, CL_QUEUE_PROFILING_ENABLE};
use opencl3::context::Context;
use opencl3::device::{get_all_devices, Device, CL_DEVICE_TYPE_ALL};
use opencl3::kernel::{ExecuteKernel, Kernel};
use opencl3::memory::{Buffer, CL_MEM_COPY_HOST_PTR};
use opencl3::program::Program;
use opencl3::types::CL_BLOCKING;

use crate::figure::{median, Figure};
use crate::json_lines;

const BUILD: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/build.py");
const COUNT: usize = 1 << 24;
const SIDE: usize = 512;
/// The side of a square of `COUNT` elements.
const WIDE: usize = 1 << 12;
/// Each side has this many turns, and in each it times every kernel `RUNS` times.
const TURNS: usize = 3;
const RUNS: usize = 3;

struct Case {
    kernel: &'static str,
    title: &'static str,
    global: &'static [usize],
    local: &'static [usize],
    /// An index of the output, and its value given the input, which is both operands.
    sample: (usize, fn(&[f32]) -> f32),
}

/// The first three make up the geometric mean.
const CASES: [Case; 7] = [
    Case {
        kernel: "saxpy",
        title: "saxpy of 2^24 floats",
        global: &[COUNT],
        local: &[256],
        sample: (COUNT - 2, |x| 3.0 * x[COUNT - 2]),
    },
    Case {
        kernel: "reduce",
        title: "tree reduction of 2^24 floats",
        global: &[COUNT],
        local: &[256],
        sample: (COUNT / 256 - 1, |x| x[COUNT - 256..COUNT].iter().sum()),
    },
    Case {
        kernel: "matmul",
        title: "tiled matmul of 512",
        global: &[SIDE, SIDE],
        local: &[16, 16],
        sample: (SIDE + 2, |x| {
            (0..SIDE).map(|k| x[SIDE + k] * x[k * SIDE + 2]).sum()
        }),
    },
    Case {
        kernel: "stencil",
        title: "five-point stencil of 4096 by 4096",
        global: &[WIDE, WIDE],
        local: &[32, 8],
        sample: (WIDE + 2, |x| {
            x[2] + x[WIDE + 1..][..3].iter().sum::<f32>() + x[2 * WIDE + 2]
        }),
    },
    Case {
        kernel: "histogram",
        title: "histograms of 2^24 floats",
        global: &[COUNT / 16],
        local: &[256],
        sample: (256 + 2 * 37, |x| {
            x[4096..8192].iter().filter(|&&it| it == 2.0).count() as f32
        }),
    },
    Case {
        kernel: "scan",
        title: "scans of 2^22 floats",
        global: &[COUNT / 4],
        local: &[256],
        sample: (500, |x| x[256..=500].iter().sum()),
    },
    Case {
        kernel: "transpose",
        title: "tiled transpose of 4096 by 4096",
        global: &[WIDE, WIDE],
        local: &[16, 16],
        sample: (21 * WIDE + 3, |x| x[3 * WIDE + 21]),
    },
];

/// The milliseconds of each case.
type Times = [f64; CASES.len()];

/// Prints a line for each run, with each kernel's milliseconds.
pub fn client() -> Result<()> {
    let devices = get_all_devices(CL_DEVICE_TYPE_ALL)?;
    let context =
        Context::from_device(&Device::new(*devices.first().context("no OpenCL device")?))?;
    let queue = CommandQueue::create_default(&context, CL_QUEUE_PROFILING_ENABLE)?;
    let program =
        Program::create_and_build_from_source(&context, include_str!("../kernels.cl"), "");
    let program = program.map_err(|log| anyhow!(log))?;
    // Small whole numbers, so that every sum is exact.
    let mut input = [0f32, 1., 2., 3., 4., 5., 6.].repeat(COUNT.div_ceil(7));
    // SAFETY: The input has at least `COUNT` floats, which are copied at once.
    let mut filled = || unsafe {
        Buffer::<f32>::create(
            &context,
            CL_MEM_COPY_HOST_PTR,
            COUNT,
            input.as_mut_ptr().cast(),
        )
    };
    // SAFETY: There is no host pointer.
    let (x, y, out) = (filled()?, filled()?, unsafe {
        Buffer::<f32>::create(&context, 0, COUNT, ptr::null_mut())
    }?);

    let time = |case: &Case| -> Result<f64> {
        let (kernel, mut found) = (Kernel::create(&program, case.kernel)?, [0f32]);
        // SAFETY: Each kernel takes three buffers and stays within them, and the read blocks.
        let event = unsafe {
            let mut launch = ExecuteKernel::new(&kernel);
            launch.set_arg(&x).set_arg(&y).set_arg(&out);
            launch
                .set_global_work_sizes(case.global)
                .set_local_work_sizes(case.local);
            let event = launch.enqueue_nd_range(&queue)?;
            queue.enqueue_read_buffer(&out, CL_BLOCKING, case.sample.0 * 4, &mut found, &[])?;
            event
        };
        ensure!(
            found[0] == case.sample.1(&input),
            "{} gave a wrong result",
            case.kernel
        );
        Ok((event.profiling_command_end()? - event.profiling_command_start()?) as f64 / 1e6)
    };
    // The first run compiles, and touches the memory.
    for run in 0..=RUNS {
        let times: Vec<_> = CASES.iter().map(time).collect::<Result<_>>()?;
        if run > 0 {
            println!("{}", serde_json::to_string(&times)?);
        }
    }
    Ok(())
}

pub fn kernels() -> Result<Vec<Figure>> {
    let root = Command::new(BUILD).args(["path", "opencl"]).output()?;
    ensure!(
        root.status.success(),
        "{}",
        String::from_utf8_lossy(&root.stderr)
    );
    let libraries =
        PathBuf::from(String::from_utf8(root.stdout)?.trim()).join("usr/lib/x86_64-linux-gnu");
    let program = env::current_exe()?;
    let client = [program.as_os_str(), "--opencl-client".as_ref()];
    let loader = "OPENCL_DYLIB_PATH=libOpenCL.so.1";

    let mut ours = Command::new(program.with_file_name("vnpu"));
    ours.args([
        "vm",
        "--private-tmp",
        "--timeout",
        "600",
        "--",
        "env",
        loader,
    ]);
    ours.arg(libraries.join("ld-linux-x86-64.so.2"))
        .arg("--library-path")
        .arg(&libraries)
        .args(client);
    let mut theirs = Command::new(BUILD);
    theirs
        .args(["pocl", "env", loader, "POCL_CPU_MAX_CU_COUNT=1"])
        .args(client);

    let mut runs = [Vec::<Times>::new(), Vec::new()];
    for _ in 0..TURNS {
        runs[0].extend(json_lines::<Times>(&mut ours)?);
        runs[1].extend(json_lines::<Times>(&mut theirs)?);
    }
    let [ours, theirs]: [Times; 2] = runs
        .map(|runs| std::array::from_fn(|case| median(runs.iter().map(|run| run[case]).collect())));
    let figure = |title: &str, ours, theirs| {
        Figure::new(format!("OpenCL, {title}"), ours, "ms").beside("PoCL, one thread", theirs)
    };
    let mut figures: Vec<_> = (0..CASES.len())
        .map(|case| figure(CASES[case].title, ours[case], theirs[case]))
        .collect();
    let mean = |times: Times| times[..3].iter().product::<f64>().cbrt();
    figures.push(
        figure(
            "geometric mean of saxpy, reduction and matmul",
            mean(ours),
            mean(theirs),
        )
        .at_most(3.0),
    );
    Ok(figures)
}
