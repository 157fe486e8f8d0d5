// SPDX-License-Identifier: MIT

//! The chip itself, on the host and through its MMU, beside the host's best library.

use std::env;
use std::hint::black_box;
use std::io::{Read, Write};
use std::process::{Command, Stdio};

use anyhow::{ensure, Context, Result};
use vnpu_hw::command::{CopyBytes, MatMul, Product, Shape, Tensor, Type};
use vnpu_hw::regs::EngineIndex;
use vnpu_sim::{encode, Sim};

use crate::figure::{interleave, Figure};

const ROUNDS: usize = 40;
const SIDE: u32 = 1024;
/// Multiplies two matrices with numpy for each byte that it reads, and answers with a byte.
const BASELINE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/matmul.py");

pub fn matmul() -> Result<Vec<Figure>> {
    let python = env::var_os("VNPU_PYTHON").context("VNPU_PYTHON is not set; run `make bench`")?;
    // OpenBLAS is to choose its own kernel, and to say which.
    let mut numpy = Command::new(python)
        .args([BASELINE, &SIDE.to_string()])
        .env_remove("OPENBLAS_CORETYPE")
        .env_remove("OPENBLAS_L2_SIZE")
        .envs([("OPENBLAS_NUM_THREADS", "1"), ("OPENBLAS_VERBOSE", "2")])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .context("cannot run Python")?;
    let pipes = numpy.stdin.take().zip(numpy.stdout.take());
    let (mut ask, mut answer) = pipes.context("Python has no pipes")?;

    let (mut sim, shape): (_, Shape) = (Sim::new(), [1, 1, 1, 1, SIDE, SIDE]);
    // numpy asks for them too.
    sim.board.prefer_huge_pages();
    let halves = vec![0.5f32; (SIDE * SIDE) as usize];
    let [dst, a, b] = [(); 3]
        .map(|()| Tensor::strided(sim.upload(&halves), Type::F32, [0, 0, 0, 0, SIDE as i32, 1]));
    let job = [MatMul {
        shape,
        product: Product {
            dst,
            a,
            b,
            ..Product::default()
        },
        k: SIDE,
    }
    .into()];
    let seconds = interleave(
        ROUNDS,
        [&mut || Ok(sim.run(&job).map(drop)?), &mut || {
            ask.write_all(b".")?;
            Ok(answer.read_exact(&mut [0])?)
        }],
    );
    drop(ask);
    let log = String::from_utf8(numpy.wait_with_output()?.stderr)?;
    let seconds = seconds.with_context(|| format!("the products failed; numpy said {log:?}"))?;
    let product = sim.read::<f32>(dst.address, halves.len());
    ensure!(
        product.iter().all(|&sum| sum == SIDE as f32 / 4.0),
        "the chip's product is wrong"
    );

    let kernel = log.lines().find_map(|line| line.strip_prefix("Core: "));
    let kernel = kernel.context("this numpy does not use OpenBLAS")?;
    let [chip, openblas] = seconds.map(|seconds| 2.0 * f64::from(SIDE).powi(3) / seconds / 1e9);
    let figure = Figure::new("The chip's f32 matmul, 1024³", chip, "GFLOP/s");
    Ok(vec![figure
        .beside(format!("OpenBLAS ({kernel})"), openblas)
        .at_least(0.95)])
}

pub fn copy() -> Result<Vec<Figure>> {
    const SIZE: usize = 64 << 20;
    let (mut sim, from, mut to) = (Sim::new(), vec![1u8; SIZE], vec![0u8; SIZE]);
    let (src, dst) = (sim.upload(&from), sim.alloc(SIZE));
    let slot = sim.slot(&encode(&[CopyBytes {
        dst,
        src,
        size: SIZE as u64,
    }
    .into()]));
    let engine = EngineIndex(sim.chip.settings().compute_engines);
    let seconds = interleave(
        ROUNDS,
        [
            &mut || {
                sim.run_slot(engine, slot);
                Ok(())
            },
            &mut || {
                black_box(&mut to).copy_from_slice(&from);
                Ok(())
            },
        ],
    )?;
    ensure!(
        sim.read::<u8>(dst, SIZE) == from,
        "the chip's copy is wrong"
    );
    let [chip, memcpy] = seconds.map(|seconds| SIZE as f64 / seconds / 1e9);
    let figure = Figure::new("The copy engine, 64 MiB", chip, "GB/s");
    Ok(vec![figure
        .beside("the host's memcpy", memcpy)
        .at_least(0.8)])
}
