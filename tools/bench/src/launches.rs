// SPDX-License-Identifier: MIT

//! How fast small kernels can be launched: by a doorbell, and by one submit ioctl each.

use anyhow::{ensure, Result};
use libvnpu::{Bundle, Device, Geometry, QueueOptions};

use crate::figure::{interleave, Figure};

const LAUNCHES: u32 = 10_000;
const ROUNDS: u32 = 3;
const COUNT: &str = ".version 7.0 .target sm_70 .address_size 64 .global .u32 total; \
                     .entry count() { red.add.u32 [total], 1; }";

/// Each side is timed from its first launch until its last is complete.
pub fn rate() -> Result<Vec<Figure>> {
    let vm = Device::open_default()?.faulting_vm()?;
    let module = vm.load(Bundle::compile(COUNT, None)?)?;
    let launch = &module.record("count", &Geometry::linear(1, 1), &[])?;
    let side = |user| {
        let queue = vm.queue_with(QueueOptions {
            kernels: true,
            user,
            ..QueueOptions::default()
        })?;
        anyhow::Ok(move || {
            (0..LAUNCHES).try_for_each(|_| queue.submit(launch).map(drop))?;
            Ok(queue.finish()?)
        })
    };
    let seconds = interleave(ROUNDS as usize, [&mut side(true)?, &mut side(false)?])?;

    let total = module.variable("total")?.0.to_vec::<u32>()?[0];
    ensure!(total == 2 * (ROUNDS + 1) * LAUNCHES, "{total} launches ran");
    let [rung, submitted] = seconds.map(|seconds| f64::from(LAUNCHES) / seconds / 1e3);
    let figure = Figure::new("Launches on a user queue", rung, "k/s");
    Ok(vec![figure
        .beside("one submit ioctl each", submitted)
        .at_least(3.0)])
}
