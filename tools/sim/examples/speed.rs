// SPDX-License-Identifier: MIT

//! Times the chip's commands on the host, through its MMU: `cargo run --release --example speed`.
//!
//! An argument keeps only the cases whose names contain it.

use rustix::time::{clock_gettime, ClockId};
use vnpu_hw::command::*;
use vnpu_sim::Sim;

const RUNS: usize = 15;

fn tensor(sim: &mut Sim, ty: Type, extents: &[u32]) -> Tensor {
    let count = elements(extents) as usize;
    let address = match ty {
        Type::F32 => sim.upload(
            &(0..count)
                .map(|i| (i % 19) as f32 / 16.0 - 0.5)
                .collect::<Vec<_>>(),
        ),
        _ => sim.upload(&(0..count * ty.size()).map(|i| i as u8).collect::<Vec<_>>()),
    };
    Tensor::dense(address, ty, &shape(extents).unwrap()).unwrap()
}

fn packed(sim: &mut Sim, ty: Type, k: u32, n: u32) -> Tensor {
    let (src, dst) = (
        tensor(sim, ty, &[k, n]),
        sim.alloc(packed_size(ty, k, n) as usize),
    );
    sim.run(&[Pack { dst, src, k, n }.into()]).unwrap();
    Tensor::strided(dst, ty, [0; RANK])
}

fn matmul(sim: &mut Sim, [m, n, k]: [u32; 3], ty: Type, pack: bool) -> MatMul {
    let right = if ty == Type::U8 { Type::I8 } else { ty };
    let product = Product {
        dst: tensor(sim, Type::F32, &[m, n]),
        a: tensor(sim, ty, &[m, k]),
        b: if pack {
            packed(sim, right, k, n)
        } else {
            tensor(sim, right, &[k, n])
        },
        packed: pack,
        ..Product::default()
    };
    MatMul {
        shape: shape(&[m, n]).unwrap(),
        product,
        k,
    }
}

fn window(side: u32, kernel: u32, stride: u32) -> Window {
    let pad = kernel as i32 / 2;
    Window {
        input: [1, side, side],
        kernel: [1, kernel, kernel],
        stride: [1, stride, stride],
        dilation: [1; 3],
        pad: [0, pad, pad],
    }
}

/// A convolution with channels innermost, a bias and a ReLU.
fn conv(
    sim: &mut Sim,
    side: u32,
    [channels, outputs]: [u32; 2],
    kernel: u32,
    stride: u32,
) -> Command {
    let shape = [1, 1, 1, side / stride, side / stride, outputs];
    let product = Product {
        dst: tensor(sim, Type::F32, &shape),
        a: tensor(sim, Type::F32, &[side, side, channels]),
        b: packed(sim, Type::F32, kernel * kernel * channels, outputs),
        bias: tensor(sim, Type::F32, &[outputs]),
        activation: UnaryOp::Relu.into(),
        packed: true,
        ..Product::default()
    };
    Conv {
        shape,
        product,
        window: window(side, kernel, stride),
        channels,
        spread: [1; 3],
    }
    .into()
}

fn cases(sim: &mut Sim) -> Vec<(&'static str, Command)> {
    let size = 64 << 20;
    let (src, dst) = (sim.upload(&vec![1u8; size]), sim.alloc(size));
    let wide = shape(&[128, 1536]).unwrap();
    let [x, y] = [(); 2].map(|()| tensor(sim, Type::F32, &wide));
    let row = tensor(sim, Type::F32, &[1536]);
    let transposed = Tensor::strided(x.address, Type::F32, [0, 0, 0, 0, 1, 128]);
    let (zero, bytes) = (Tensor::immediate(Type::U8, 3), tensor(sim, Type::U8, &wide));
    let rows = Rows {
        shape: wide,
        dst: y,
        src: x,
        ..Rows::default()
    };
    let short = shape(&[1536, 128]).unwrap();
    let [narrow_x, narrow_y] = [x, y].map(|t| Tensor::dense(t.address, t.ty, &short).unwrap());
    let pool = Pool {
        shape: [1, 1, 1, 56, 56, 64],
        dst: tensor(sim, Type::F32, &[56, 56, 64]),
        src: tensor(sim, Type::F32, &[112, 112, 64]),
        window: window(112, 3, 2),
        ..Pool::default()
    };
    vec![
        (
            "matmul 1024³",
            matmul(sim, [1024; 3], Type::F32, false).into(),
        ),
        (
            "matmul 1024³, packed",
            matmul(sim, [1024; 3], Type::F32, true).into(),
        ),
        (
            "matmul 1024³, 8 bits",
            matmul(sim, [1024; 3], Type::U8, true).into(),
        ),
        (
            "matmul 128x1536x384",
            matmul(sim, [128, 1536, 384], Type::F32, true).into(),
        ),
        (
            "matmul 128x1536x384, 8 bits",
            matmul(sim, [128, 1536, 384], Type::U8, true).into(),
        ),
        (
            "matmul 128x128x32",
            matmul(sim, [128, 128, 32], Type::F32, false).into(),
        ),
        (
            "matmul 1x3072x768",
            matmul(sim, [1, 3072, 768], Type::F32, true).into(),
        ),
        ("conv 7x7, 224², 3 to 64", conv(sim, 224, [3, 64], 7, 2)),
        ("conv 3x3, 56², 64 to 64", conv(sim, 56, [64, 64], 3, 1)),
        ("conv 1x1, 56², 64 to 256", conv(sim, 56, [64, 256], 1, 1)),
        ("conv 3x3, 14², 256 to 256", conv(sim, 14, [256, 256], 3, 1)),
        ("conv 3x3, 7², 512 to 512", conv(sim, 7, [512, 512], 3, 1)),
        ("pool 3x3, 112², 64", pool.into()),
        (
            "copy 64 MiB",
            CopyBytes {
                dst,
                src,
                size: size as u64,
            }
            .into(),
        ),
        (
            "add 128x1536",
            Binary {
                shape: wide,
                dst: y,
                a: x,
                b: row,
                op: BinaryOp::Add,
            }
            .into(),
        ),
        (
            "gelu 128x1536",
            Unary {
                shape: wide,
                dst: y,
                src: x,
                function: UnaryOp::Gelu.into(),
            }
            .into(),
        ),
        (
            "transpose 128x1536",
            Convert {
                shape: wide,
                dst: y,
                src: transposed,
            }
            .into(),
        ),
        (
            "quantize 128x1536",
            Ternary {
                shape: wide,
                dst: bytes,
                a: x,
                b: Tensor::scalar(0.1),
                c: zero,
                op: TernaryOp::Quantize,
            }
            .into(),
        ),
        (
            "maximum 128x1536",
            Reduce {
                shape: wide,
                dst: y,
                src: x,
                op: ReduceOp::Max,
                axes: 2,
            }
            .into(),
        ),
        (
            "softmax 1536x128",
            Rows {
                shape: short,
                dst: narrow_y,
                src: narrow_x,
                ..rows
            }
            .into(),
        ),
        (
            "layer norm 128x1536",
            Rows {
                scale: row,
                bias: row,
                op: RowOp::LayerNorm,
                ..rows
            }
            .into(),
        ),
    ]
}

/// The thread's own time, which other programs disturb least.
fn thread_seconds() -> f64 {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

fn main() {
    let (mut sim, filter) = (Sim::new(), std::env::args().nth(1).unwrap_or_default());
    for (name, command) in cases(&mut sim)
        .into_iter()
        .filter(|(name, _)| name.contains(&filter))
    {
        let time = |_| {
            let start = thread_seconds();
            sim.run(&[command]).unwrap();
            thread_seconds() - start
        };
        let best = (0..RUNS).map(time).fold(f64::INFINITY, f64::min);
        print!(
            "{name:30}{:9.1} µs (estimate {:6} µs)",
            best * 1e6,
            command.cost() / 1000
        );
        let rate = |count: u64| count as f64 / best / 1e9;
        match command {
            Command::MatMul(c) => println!(
                "{:7.1} Gop/s",
                rate(2 * elements(&c.shape) * u64::from(c.k))
            ),
            Command::Conv(c) => println!("{:7.1} Gop/s", rate(2 * elements(&c.shape) * c.k())),
            Command::CopyBytes(c) => println!("{:7.1} GB/s", rate(c.size)),
            _ => println!(),
        }
    }
}
