// SPDX-License-Identifier: MIT

//! Random numbers. Each is a hash of its node's seed, the number of the run and its own position,
//! so it is the same on every host, and needs no state on the device.

use std::f32::consts::TAU;

use vnpu_hw::command::BinaryOp::{Add, BitXor, Less, Mul, ShiftRight, Sub};
use vnpu_hw::command::Type;
use vnpu_hw::command::UnaryOp::{Cos, Log, Sqrt};

use super::Call;
use crate::builder::Builder;
use crate::tensor::{count, extents, Tensor};
use crate::{Graph, Node, Result, Value};

pub(super) fn is_random(node: &Node) -> bool {
    node.operator.starts_with("Random") || node.operator == "Bernoulli"
}

/// Gives `graph` the number of the run as a last input, which each random node reads as its own
/// last. Whatever follows from such a node, a shape even, then depends on an input like any data.
/// Returns whether there is such a node.
pub fn count_runs(graph: &mut Graph) -> bool {
    if !graph.nodes.iter().any(is_random) {
        return false;
    }
    let run = graph.add_value(Value::scalar_u64("the number of the run"));
    graph.inputs.push(run);
    let nodes = graph.nodes.iter_mut().filter(|node| is_random(node));
    nodes.for_each(|node| node.inputs.push(Some(run)));
    true
}

fn word(bits: u64) -> Tensor {
    Tensor::filled(Type::U64, &[], bits)
}

/// Output `index` of the generator SplitMix64, from the state `seed`.
fn split_mix(b: &mut Builder, seed: &Tensor, index: &Tensor) -> Result<Tensor> {
    let steps = b.from(index).with(Add, word(1));
    let mut z = steps
        .with(Mul, word(0x9e37_79b9_7f4a_7c15))
        .with(Add, seed)
        .end()?;
    for (shift, factor) in [
        (30, 0xbf58_476d_1ce4_e5b9),
        (27, 0x94d0_49bb_1331_11eb),
        (31, 1),
    ] {
        let mixed = b.from(&z).with(ShiftRight, word(shift)).with(BitXor, &z);
        z = mixed.with(Mul, word(factor)).end()?;
    }
    Ok(z)
}

/// Numbers from 0 up to 1, in steps of 2^-24.
fn uniform(b: &mut Builder, n: &Call, shape: &[usize]) -> Result<Tensor> {
    let seed = match n.floats("seed") {
        Some(_) => n.float("seed", 0.0).to_bits().into(),
        // FNV-1a of its output's name.
        None => (n.graph.values[n.output(0).unwrap_or_default()].name.bytes())
            .fold(0xcbf2_9ce4_8422_2325, |hash: u64, byte| {
                (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
            }),
    };
    let of_run = split_mix(b, &word(seed), n.tensor(n.inputs.len() - 1)?)?;
    let positions = b.iota(count(shape))?;
    let bits = split_mix(b, &of_run, &positions)?;
    let numbers = b.from(bits).with(ShiftRight, word(40));
    let numbers = numbers.with(Mul, f32::EPSILON / 2.0).end()?;
    b.reshape(&numbers, shape)
}

pub(super) fn random(b: &mut Builder, n: &mut Call) -> Result<Tensor> {
    let shape = match n.ints("shape") {
        Some(shape) => extents(shape)?,
        None => n.tensor(0)?.shape.clone(),
    };
    if n.operator.starts_with("RandomNormal") {
        // The Box-Muller transform.
        let pairs = uniform(b, n, &[&[2], &shape[..]].concat())?;
        let logarithm = b.from(1.0).with(Sub, pairs.select(0, 0)).then(Log);
        let radius = logarithm.with(Mul, -2.0).then(Sqrt).end()?;
        let cosine = b.from(pairs.select(0, 1)).with(Mul, TAU).then(Cos);
        let scaled = cosine.with(Mul, radius).with(Mul, n.float("scale", 1.0));
        return scaled.with(Add, n.float("mean", 0.0)).end();
    }
    let numbers = uniform(b, n, &shape)?;
    if n.operator == "Bernoulli" {
        return b.binary(Less, &numbers, n.tensor(0)?);
    }
    let (low, high) = (n.float("low", 0.0), n.float("high", 1.0));
    b.from(numbers).with(Mul, high - low).with(Add, low).end()
}
