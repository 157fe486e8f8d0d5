// SPDX-License-Identifier: MIT

//! Adds two vectors of 2^20 ones with the kernel in `vector_add.cu`, and prints the sum.

use anyhow::{ensure, Context};
use libvnpu::{Argument, Bundle, Device, Geometry, QueueOptions};

const N: u32 = 1 << 20;
const THREADS: u32 = 256;

fn main() -> anyhow::Result<()> {
    let path = std::env::args()
        .nth(1)
        .context("usage: vector_add BUNDLE, as made by `vnpu cc`")?;
    let bytes = std::fs::read(&path).with_context(|| format!("cannot read {path}"))?;

    let vm = Device::open_default()?.vm()?;
    let module = vm.load(Bundle::from_bytes(&bytes)?)?;
    let queue = vm.queue_with(QueueOptions {
        kernels: true,
        ..QueueOptions::default()
    })?;

    let ones = vec![1f32; N as usize];
    let (a, b) = (vm.buffer_from(&ones)?, vm.buffer_from(&ones)?);
    let sum = vm.buffer(a.size())?;
    let arguments = [(&a).into(), (&b).into(), (&sum).into(), Argument::value(&N)];
    let launch = module.record(
        "vector_add",
        &Geometry::linear(N / THREADS, THREADS),
        &arguments,
    )?;
    queue.submit(&launch)?.wait()?;

    let sums = sum.to_vec::<f32>()?;
    ensure!(
        sums.iter().all(|x| x.to_bits() == sums[0].to_bits()),
        "the sums differ"
    );
    println!("{:.6}", sums[0]);
    Ok(())
}
