// SPDX-License-Identifier: MIT

//! Seven OpenCL kernels on the PCI device, beside PoCL on one thread of the host.
//!
//! Both sides run [`client`], through Debian's loader, and time the kernels by event profiling.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;
use std::time::Instant;
use std::{array, env, fs, ptr};

use anyhow::{anyhow, ensure, Context as _, Result};
use opencl3::command_queue::{CommandQueue, CL_QUEUE_PROFILING_ENABLE};
use opencl3::context::Context;
use opencl3::device::{get_all_devices, Device, CL_DEVICE_TYPE_ALL};
use opencl3::kernel::{ExecuteKernel, Kernel};
use opencl3::memory::{Buffer, CL_MEM_COPY_HOST_PTR};
use opencl3::program::Program;
use opencl3::types::CL_BLOCKING;
use serde::{Deserialize, Serialize};

use crate::figure::{median, Figure};
use crate::json_lines;

const BUILD: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/build.py");
const LOADER: &str = "OPENCL_DYLIB_PATH=libOpenCL.so.1";
const FULL: Size = Size {
    count: 1 << 24,
    side: 512,
};
/// Each side has this many turns, and in each it times every kernel `RUNS` times.
const TURNS: usize = 3;
const RUNS: usize = 3;

/// How much work the kernels do.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Size {
    /// The floats in each of the three buffers: a power of four, from 2^14 on.
    pub count: usize,
    /// The rows and columns of the matrices, which fit the buffers.
    pub side: usize,
}

const KERNELS: usize = 7;
/// The milliseconds of each kernel.
type Times = [f64; KERNELS];

/// One run of all the kernels.
#[derive(Deserialize, Serialize)]
pub struct Round {
    /// By event profiling.
    device: Times,
    /// By the client's clock, from the launch until a result is read.
    pub wall: Times,
    /// The most memory that the client has had resident so far.
    pub peak_bytes: f64,
}

/// Computes one element of a kernel's output from its input.
type Expected = fn(&[f32], Size) -> f32;

struct Case {
    kernel: &'static str,
    title: String,
    global: Vec<usize>,
    local: &'static [usize],
    /// An index of the output, and its value given the input, which is both operands.
    sample: (usize, Expected),
}

impl Size {
    /// The side of a square of `count` elements.
    fn wide(self) -> usize {
        self.count.isqrt()
    }

    /// The first three make up the geometric mean.
    fn cases(self) -> [Case; KERNELS] {
        let Self { count, side } = self;
        let (power, wide) = (count.ilog2(), self.wide());
        [
            Case {
                kernel: "saxpy",
                title: format!("saxpy of 2^{power} floats"),
                global: vec![count],
                local: &[256],
                sample: (count - 2, |x, size| 3.0 * x[size.count - 2]),
            },
            Case {
                kernel: "reduce",
                title: format!("tree reduction of 2^{power} floats"),
                global: vec![count],
                local: &[256],
                sample: (count / 256 - 1, |x, size| {
                    x[size.count - 256..size.count].iter().sum()
                }),
            },
            Case {
                kernel: "matmul",
                title: format!("tiled matmul of {side}"),
                global: vec![side, side],
                local: &[16, 16],
                sample: (side + 2, |x, Size { side, .. }| {
                    (0..side).map(|k| x[side + k] * x[k * side + 2]).sum()
                }),
            },
            Case {
                kernel: "stencil",
                title: format!("five-point stencil of {wide} by {wide}"),
                global: vec![wide, wide],
                local: &[32, 8],
                sample: (wide + 2, |x, size| {
                    x[2] + x[size.wide() + 1..][..3].iter().sum::<f32>() + x[2 * size.wide() + 2]
                }),
            },
            Case {
                kernel: "histogram",
                title: format!("histograms of 2^{power} floats"),
                global: vec![count / 16],
                local: &[256],
                sample: (256 + 2 * 37, |x, _| {
                    x[4096..8192].iter().filter(|&&it| it == 2.0).count() as f32
                }),
            },
            Case {
                kernel: "scan",
                title: format!("scans of 2^{} floats", power - 2),
                global: vec![count / 4],
                local: &[256],
                sample: (500, |x, _| x[256..=500].iter().sum()),
            },
            Case {
                kernel: "transpose",
                title: format!("tiled transpose of {wide} by {wide}"),
                global: vec![wide, wide],
                local: &[16, 16],
                sample: (21 * wide + 3, |x, size| x[3 * size.wide() + 21]),
            },
        ]
    }

    /// What each kernel does at this size.
    pub fn titles(self) -> [String; KERNELS] {
        self.cases().map(|case| case.title)
    }

    /// The command that runs [`client`].
    fn client(self) -> Result<[OsString; 3]> {
        Ok([
            env::current_exe()?.into(),
            "--opencl-client".into(),
            serde_json::to_string(&self)?.into(),
        ])
    }
}

fn peak_bytes() -> Result<f64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    let kibibytes = peak.and_then(|it| it.split_whitespace().next()?.parse::<f64>().ok());
    Ok(kibibytes.context("/proc/self/status has no VmHWM")? * 1024.0)
}

/// Prints a line with each [`Round`]. `size` is a [`Size`] as JSON.
pub fn client(size: &str) -> Result<()> {
    let size: Size = serde_json::from_str(size)?;
    let count = size.count;
    let devices = get_all_devices(CL_DEVICE_TYPE_ALL)?;
    let context =
        Context::from_device(&Device::new(*devices.first().context("no OpenCL device")?))?;
    let queue = CommandQueue::create_default(&context, CL_QUEUE_PROFILING_ENABLE)?;
    let program =
        Program::create_and_build_from_source(&context, include_str!("../kernels.cl"), "");
    let program = program.map_err(|log| anyhow!(log))?;
    // Small whole numbers, so that every sum is exact.
    let mut input = [0f32, 1., 2., 3., 4., 5., 6.].repeat(count.div_ceil(7));
    // SAFETY: The input has at least `count` floats, which are copied at once.
    let mut filled = || unsafe {
        Buffer::<f32>::create(
            &context,
            CL_MEM_COPY_HOST_PTR,
            count,
            input.as_mut_ptr().cast(),
        )
    };
    // SAFETY: There is no host pointer.
    let (x, y, out) = (filled()?, filled()?, unsafe {
        Buffer::<f32>::create(&context, 0, count, ptr::null_mut())
    }?);

    let time = |case: &Case| -> Result<(f64, f64)> {
        let (kernel, mut found) = (Kernel::create(&program, case.kernel)?, [0f32]);
        let start = Instant::now();
        // SAFETY: Each kernel takes three buffers and stays within them, and the read blocks.
        let event = unsafe {
            let mut launch = ExecuteKernel::new(&kernel);
            launch.set_arg(&x).set_arg(&y).set_arg(&out);
            launch
                .set_global_work_sizes(&case.global)
                .set_local_work_sizes(case.local);
            let event = launch.enqueue_nd_range(&queue)?;
            queue.enqueue_read_buffer(&out, CL_BLOCKING, case.sample.0 * 4, &mut found, &[])?;
            event
        };
        let wall = start.elapsed().as_secs_f64() * 1e3;
        ensure!(
            found[0] == case.sample.1(&input, size),
            "{} gave a wrong result",
            case.kernel
        );
        let device = event.profiling_command_end()? - event.profiling_command_start()?;
        Ok((device as f64 / 1e6, wall))
    };
    // The first run compiles, and touches the memory.
    for run in 0..=RUNS {
        let times: Vec<_> = size.cases().iter().map(time).collect::<Result<_>>()?;
        let round = Round {
            device: array::from_fn(|case| times[case].0),
            wall: array::from_fn(|case| times[case].1),
            peak_bytes: peak_bytes()?,
        };
        if run > 0 {
            println!("{}", serde_json::to_string(&round)?);
        }
    }
    Ok(())
}

/// The command that runs the client in a guest with these `options`, under `wrapper` if that is
/// not empty.
pub fn in_guest(options: &[&str], wrapper: &[&str], size: Size) -> Result<Command> {
    let root = Command::new(BUILD).args(["path", "opencl"]).output()?;
    ensure!(
        root.status.success(),
        "{}",
        String::from_utf8_lossy(&root.stderr)
    );
    let libraries =
        PathBuf::from(String::from_utf8(root.stdout)?.trim()).join("usr/lib/x86_64-linux-gnu");
    let mut guest = Command::new(env::current_exe()?.with_file_name("vnpu"));
    guest.args(["vm", "--private-tmp", "--timeout", "600"]);
    guest.args(options).arg("--").args(wrapper);
    guest.args(["env", LOADER]);
    guest.arg(libraries.join("ld-linux-x86-64.so.2"));
    guest.arg("--library-path").arg(&libraries);
    guest.args(size.client()?);
    Ok(guest)
}

/// The command that runs the client on the host, through a step of the build script.
pub fn on_host(step: &str, wrapper: &[&str], size: Size) -> Result<Command> {
    let mut script = Command::new(BUILD);
    script.args([step, "env", LOADER]).args(wrapper);
    script.args(size.client()?);
    Ok(script)
}

/// For each of two clients that take turns, each kernel's median `time`.
pub fn compare(mut clients: [Command; 2], time: fn(&Round) -> Times) -> Result<[Times; 2]> {
    let mut runs = [Vec::new(), Vec::new()];
    for _ in 0..TURNS {
        for (client, runs) in clients.iter_mut().zip(&mut runs) {
            runs.extend(json_lines::<Round>(client)?.iter().map(time));
        }
    }
    Ok(runs.map(|runs| array::from_fn(|case| median(runs.iter().map(|run| run[case]).collect()))))
}

pub fn kernels() -> Result<Vec<Figure>> {
    let clients = [
        in_guest(&[], &[], FULL)?,
        on_host("pocl", &["POCL_CPU_MAX_CU_COUNT=1"], FULL)?,
    ];
    let [ours, theirs] = compare(clients, |round| round.device)?;
    let figure = |title: &str, ours, theirs| {
        Figure::new(format!("OpenCL, {title}"), ours, "ms").beside("PoCL, one thread", theirs)
    };
    let titles = FULL.titles();
    let mut figures: Vec<_> = (0..KERNELS)
        .map(|case| figure(&titles[case], ours[case], theirs[case]).at_most(3.0))
        .collect();
    let mean = |times: Times| times[..3].iter().product::<f64>().cbrt();
    let title = "geometric mean of saxpy, reduction and matmul";
    figures.push(figure(title, mean(ours), mean(theirs)).at_most(1.5));
    Ok(figures)
}
