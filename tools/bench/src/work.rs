// SPDX-License-Identifier: MIT

//! Loads for the device.

use anyhow::Result;
use libvnpu::command::{Command, Fill};
use libvnpu::matmul;
use libvnpu::{Buffer, BufferOptions, CommandList, Device, Placement, Queue, RecordOptions, Vm};

pub const LOCAL: BufferOptions = BufferOptions {
    placement: Placement::Local,
    shareable: false,
};

/// The queue of a new client.
pub fn client() -> Result<Queue> {
    Ok(Device::open_default()?.vm()?.queue()?)
}

/// One job, however long, that keeps `buffers` alive.
pub fn job(vm: &Vm, commands: &[Command], buffers: &[&Buffer]) -> Result<CommandList> {
    Ok(vm.record_with(
        commands,
        RecordOptions {
            keep: buffers,
            whole: true,
        },
    )?)
}

/// One job that multiplies two square matrices in local memory, as `parts` commands of equal rows.
pub fn product(queue: &Queue, side: u32, parts: u32) -> Result<CommandList> {
    let size = u64::from(side * side) * 4;
    let matrices = queue.vm().allocate(3 * size as usize, LOCAL)?;
    let pattern = u64::from(1.1f32.to_bits()) * 0x1_0000_0001;
    queue.run(&[Fill {
        dst: matrices.address(),
        size: 3 * size,
        pattern,
    }
    .into()])?;
    let part = |index: u32| {
        let a = matrices.address() + size / u64::from(parts) * u64::from(index);
        matmul(
            a + 2 * size,
            a,
            matrices.address() + size,
            [side / parts, side, side],
        )
    };
    let commands = (0..parts).map(part).collect::<Result<Vec<_>, _>>()?;
    job(queue.vm(), &commands, &[&matrices])
}
