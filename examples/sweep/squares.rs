// SPDX-License-Identifier: MIT

//! The work that both programs do: they square four numbers on the device.

use libvnpu::command::{Binary, BinaryOp, CopyBytes, Tensor, Type};
use libvnpu::{Buffer, BufferOptions, Placement, Queue, Result, Vm};

const NUMBERS: [f32; 4] = [1.0, 2.0, 3.0, 4.0];
const SIZE: usize = size_of_val(&NUMBERS);

pub struct Squares {
    queue: Queue,
    local: Buffer,
    /// The numbers, and after [`Squares::compute`] their squares.
    pub shared: Buffer,
}

impl Squares {
    pub fn new(vm: &Vm) -> Result<Self> {
        let local = BufferOptions {
            placement: Placement::Local,
            ..BufferOptions::default()
        };
        Ok(Self {
            queue: vm.queue()?,
            local: vm.allocate(SIZE, local)?,
            shared: vm.buffer_from(&NUMBERS)?,
        })
    }

    /// Copies the numbers to the device's own memory.
    pub fn upload(&self) -> Result<()> {
        let copy = CopyBytes {
            dst: self.local.address(),
            src: self.shared.address(),
            size: SIZE as u64,
        };
        self.queue.run(&[copy.into()])
    }

    pub fn compute(&self) -> Result<()> {
        let vector = |it: &Buffer| Tensor::strided(it.address(), Type::F32, [0, 0, 0, 0, 0, 1]);
        let square = Binary {
            shape: [1, 1, 1, 1, 1, NUMBERS.len() as u32],
            dst: vector(&self.shared),
            a: vector(&self.local),
            b: vector(&self.local),
            op: BinaryOp::Mul,
        };
        self.queue.run(&[square.into()])
    }
}
