// SPDX-License-Identifier: MIT

//! Adds 10 to each of four numbers on the device.
//!
//! ```text
//! cargo build --release --example add && tools/vm -- target/release/examples/add
//! ```

use libvnpu::command::{Binary, BinaryOp, Tensor, Type};
use libvnpu::Device;

pub(crate) fn main() -> anyhow::Result<()> {
    let vm = Device::open_default()?.vm()?;
    let numbers = vm.buffer_from(&[1f32, 2.0, 3.0, 4.0])?;
    let vector = Tensor::strided(numbers.address(), Type::F32, [0, 0, 0, 0, 0, 1]);
    let add = Binary {
        shape: [1, 1, 1, 1, 1, 4],
        dst: vector,
        a: vector,
        b: Tensor::scalar(10.0),
        op: BinaryOp::Add,
    };
    vm.queue()?.run(&[add.into()])?;
    println!("{:?}", numbers.to_vec::<f32>()?);
    Ok(())
}
