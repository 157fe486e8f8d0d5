// SPDX-License-Identifier: MIT

//! Adds two vectors of 2^20 ones with the kernel in `vector_add.cu`, on a user queue.

use anyhow::{bail, ensure, Context};
use libvnpu::{Argument, Bundle, Device, Geometry, QueueOptions};

const N: u32 = 1 << 20;
const THREADS: u32 = 256;

fn main() -> anyhow::Result<()> {
    let (path, shows_ring) = match &std::env::args().collect::<Vec<_>>()[..] {
        [_, path] => (path.clone(), false),
        [_, option, path] if option == "--ring" => (path.clone(), true),
        _ => bail!("usage: vector_add [--ring] BUNDLE, as made by `vnpu cc`"),
    };
    let bytes = std::fs::read(&path).with_context(|| format!("cannot read {path}"))?;

    let vm = Device::open_default()?.faulting_vm()?;
    let module = vm.load(Bundle::from_bytes(&bytes)?)?;
    let queue = vm.queue_with(QueueOptions {
        kernels: true,
        user: true,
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

    let show = |step: &str| {
        if let Some(ring) = queue.ring().filter(|_| shows_ring) {
            eprintln!("{step:10}{ring}");
        }
    };
    show("created");
    let done = queue.submit(&launch)?;
    show("rung");
    done.wait()?;
    show("complete");

    let sums = sum.to_vec::<f32>()?;
    ensure!(
        sums.iter().all(|x| x.to_bits() == sums[0].to_bits()),
        "the sums differ"
    );
    println!("{:.6}", sums[0]);
    Ok(())
}
