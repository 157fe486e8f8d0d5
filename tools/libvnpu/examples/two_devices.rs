// SPDX-License-Identifier: MIT

//! Splits one matrix product over two devices. They share its memory as dma-bufs, and the first
//! waits for the second through a sync_file, with no help from the CPU.
//!
//! ```text
//! cargo build --release --example two_devices
//! tools/vm --devices 2 -- target/release/examples/two_devices
//! ```

use anyhow::{bail, ensure, Result};
use libvnpu::{command::Command, matmul, Buffer, BufferOptions, Device, Vm};

const SIDE: usize = 128;
const MATRIX_BYTES: usize = SIDE * SIDE * size_of::<f32>();

/// `memory` holds the two factors and then their product. This computes one half of its rows.
fn half_of_product(memory: &Buffer, half: u64) -> libvnpu::Result<Command> {
    let (side, size) = (SIDE as u32, MATRIX_BYTES as u64);
    let (a, b) = (memory.address() + half * size / 2, memory.address() + size);
    matmul(a + 2 * size, a, b, [side / 2, side, side])
}

fn open_two() -> Result<[Vm; 2]> {
    let [first, second, ..] = &libvnpu::nodes()?[..] else {
        bail!("this needs two devices; run it with `tools/vm --devices 2`");
    };
    Ok([
        Device::open(&first.path)?.vm()?,
        Device::open(&second.path)?.vm()?,
    ])
}

pub(crate) fn main() -> Result<()> {
    let [first, second] = open_two()?;
    // Small whole numbers, so that the sums are exact.
    let factors: Vec<i32> = (0..2 * SIDE * SIDE).map(|i| (i % 13) as i32 - 6).collect();
    let shareable = BufferOptions {
        shareable: true,
        ..BufferOptions::default()
    };
    let memory = first.allocate(3 * MATRIX_BYTES, shareable)?;
    memory.write(0, &factors.iter().map(|&n| n as f32).collect::<Vec<_>>())?;
    let imported = second.import(memory.export()?)?;

    let queue = first.queue()?;
    let top = first.record(&[half_of_product(&memory, 0)?])?;
    let bottom = second.record(&[half_of_product(&imported, 1)?])?;
    let bottom_done = second.queue()?.submit(&bottom)?;
    let _top_done = queue.submit(&top)?;
    // More work on the first device could now use the whole product.
    queue.submit_all(&[], &[&bottom_done])?.wait()?;

    let mut product = vec![0f32; SIDE * SIDE];
    memory.read(2 * MATRIX_BYTES, &mut product)?;
    // A sync_file carries no failure, so ask the second device how its half went.
    bottom_done.wait()?;
    let (a, b) = factors.split_at(SIDE * SIDE);
    for (index, &found) in product.iter().enumerate() {
        let (row, column) = (index / SIDE, index % SIDE);
        let expected: i32 = (0..SIDE)
            .map(|k| a[row * SIDE + k] * b[k * SIDE + column])
            .sum();
        ensure!(
            found == expected as f32,
            "[{row}, {column}] is {found}, not {expected}"
        );
    }
    for vm in [first, second] {
        let (path, busy) = (vm.device().path(), vm.device().statistics()?.compute_ns);
        println!(
            "{}: {} rows, {} µs of engine time",
            path.display(),
            SIDE / 2,
            busy / 1000
        );
    }
    println!("The {SIDE} x {SIDE} product is right.");
    Ok(())
}
