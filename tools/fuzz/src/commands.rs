// SPDX-License-Identifier: MIT

//! Command buffers: decoded, printed, cut in two, and run.

use crate::job::{self, Job, DATA};
use vnpu_hw::command::*;

pub fn run(input: &[u8]) -> bool {
    let Some(job) = Job::parse(input) else {
        return false;
    };
    for (offset, command) in decode_all(job.commands) {
        let Ok(command) = command else { break };
        let mut buffer = [0; MAX_SIZE];
        assert!(job.commands[offset..].starts_with(command.encode(&mut buffer)));
        assert!(command.cost() > 0 && command.to_string().starts_with(command.name()));
        if let Some((first, second)) = command.split() {
            assert_eq!([first.check(), second.check()], [Ok(()); 2], "{command}");
        }
    }
    job.run()
}

const SHAPE: Shape = [1, 1, 2, 3, 4, 5];

/// The dense tensor that has the part of the job's memory with this number to itself.
fn tensor(place: u64, ty: Type) -> Tensor {
    Tensor::dense(DATA + place * 8192, ty, &SHAPE).unwrap()
}

fn byte_commands() -> Vec<Command> {
    let (src, dst, address, size) = (DATA, DATA + 8192, DATA + 8, 5000);
    vec![
        Nop {}.into(),
        Fill {
            dst,
            size,
            pattern: 7,
        }
        .into(),
        CopyBytes { dst, src, size }.into(),
        WriteValue { address, value: 1 }.into(),
        WaitValue { address, value: 0 }.into(),
        Timestamp { address }.into(),
        Barrier {
            flush: true,
            invalidate: true,
        }
        .into(),
        Delay { nanoseconds: 0 }.into(),
    ]
}

fn tensor_commands(ty: Type) -> Vec<Command> {
    let (shape, [src, a, b, dst]) = (SHAPE, [0, 1, 2, 3].map(|place| tensor(place, ty)));
    let lookup = Lookup {
        indices: Tensor::strided(DATA + 4 * 8192, Type::I32, [0, 0, 3, 1, 0, 0]),
        stride: 1,
        extent: 4,
        report: DATA + 5 * 8192,
    };
    let function = UnaryOp::Abs.into();
    vec![
        Convert {
            shape,
            dst: tensor(3, Type::F16),
            src,
        }
        .into(),
        Unary {
            shape,
            dst,
            src,
            function,
        }
        .into(),
        Binary {
            shape,
            dst,
            a,
            b,
            op: BinaryOp::Div,
        }
        .into(),
        Ternary {
            shape,
            dst,
            a,
            b,
            c: src,
            op: TernaryOp::Clamp,
        }
        .into(),
        Reduce {
            shape,
            dst,
            src,
            op: ReduceOp::Max,
            axes: 2,
        }
        .into(),
        Rows {
            shape,
            dst,
            src,
            scale: a,
            ..Rows::default()
        }
        .into(),
        Gather {
            shape,
            dst,
            src,
            lookup,
        }
        .into(),
        Scatter {
            shape,
            dst,
            src,
            lookup,
            op: ScatterOp::Add,
        }
        .into(),
    ]
}

fn products(ty: Type) -> Vec<Command> {
    let (shape, a, b, dst) = (SHAPE, tensor(0, ty), tensor(1, ty), tensor(3, Type::F32));
    let zero = match ty.is_float() {
        true => Tensor::ABSENT,
        false => Tensor::immediate(ty, 3),
    };
    let product = Product {
        dst,
        a,
        b,
        a_zero: zero,
        b_zero: zero,
        bias: tensor(2, Type::F32),
        ..Product::default()
    };
    let window = Window {
        input: [2, 3, 4],
        kernel: [1, 2, 2],
        stride: [1; 3],
        dilation: [1; 3],
        pad: [0, 1, 1],
    };
    let packed = Product {
        packed: true,
        ..product
    };
    vec![
        MatMul {
            shape,
            product,
            k: 5,
        }
        .into(),
        MatMul {
            shape,
            product: packed,
            k: 5,
        }
        .into(),
        Pack {
            dst: dst.address,
            src: b,
            k: 4,
            n: 5,
        }
        .into(),
        Conv {
            shape,
            product,
            window,
            channels: 2,
            spread: [1; 3],
        }
        .into(),
        Pool {
            shape,
            dst,
            src: a,
            weights: b,
            window,
            op: PoolOp::Sum,
            ..Pool::default()
        }
        .into(),
    ]
}

fn attention() -> Command {
    let [query, key, value, dst, bias] = [0, 1, 2, 3, 4].map(|place| tensor(place, Type::F32));
    Attention {
        shape: SHAPE,
        dst,
        query,
        key,
        value,
        bias,
        features: 4,
        keys: 4,
        ..Attention::default()
    }
    .into()
}

fn matmul_bits() -> Command {
    let [a, weights, steps, dst, zeros] = [0, 1, 2, 3, 4].map(|place| tensor(place, Type::F32));
    MatMulBits {
        shape: SHAPE,
        dst,
        a,
        weights: weights.address,
        steps: steps.address,
        zeros: zeros.address,
        k: 4,
        bits: 4,
        block: MatMulBits::GRAIN,
        ..MatMulBits::default()
    }
    .into()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let tensors = [Type::F32, Type::I64].map(tensor_commands);
    let products = [Type::F32, Type::U8].map(products);
    let mut commands = [byte_commands(), tensors.concat(), products.concat()].concat();
    commands.extend([attention(), matmul_bits()]);
    let data: Vec<u8> = (0..64).map(|index| index * 3).collect();
    commands
        .iter()
        .map(|&command| job::input(&[command], &data))
        .collect()
}
