// SPDX-License-Identifier: MIT

//! The commands that stand for others give what those do.

use crate::{
    cases::{self, Case, Kind},
    seeds,
};
use vnpu_hw::command::*;
use vnpu_sim::Sim;

fn dense(address: u64, shape: &Shape) -> Tensor {
    let strides = std::array::from_fn(|d| elements(&shape[d + 1..]) as i32);
    Tensor::strided(address, Type::F32, strides)
}

fn floats(sim: &mut Sim, src: Tensor, shape: Shape) -> Vec<f32> {
    let count = elements(&shape) as usize;
    let dst = dense(sim.alloc(4 * count + 4), &shape);
    sim.run(&[Convert { shape, dst, src }.into()]).unwrap();
    sim.read(dst.address, count)
}

/// Runs a case on one chip, and on another the job that `parts` makes of it. Both must give the same
/// bits, or else results that are within `tolerance` of the greatest.
fn compare(kind: Kind, count: u64, tolerance: f32, parts: fn(&mut Sim, Command) -> Vec<Command>) {
    for seed in seeds(count) {
        let (mut whole, mut apart) = (Sim::new(), Sim::new());
        let [first, second] = [&mut whole, &mut apart].map(|sim| Case::new(sim, kind, seed));
        let job = parts(&mut apart, second.command);
        apart.run(&job).unwrap();
        whole.run(&first.job).unwrap();
        let Some(Command::MatMul(last)) = job.last() else {
            unreachable!()
        };
        let [actual, expected] =
            [&mut whole, &mut apart].map(|sim| floats(sim, last.product.dst, last.shape));
        let most = expected.iter().fold(1.0, |most, x| x.abs().max(most));
        let is_close = |(x, y): (&f32, &f32)| (x - y).abs() <= tolerance * most;
        let agrees = match tolerance {
            0.0 => first.contents(&whole) == second.contents(&apart),
            _ => actual.iter().zip(&expected).all(is_close),
        };
        assert!(agrees, "seed {seed}: {}", first.command);
    }
}

fn three_parts(sim: &mut Sim, command: Command) -> Vec<Command> {
    let Command::Attention(c) = command else {
        unreachable!()
    };
    let mut shape = c.shape;
    shape[5] = c.keys;
    let scores = dense(sim.alloc(4 * elements(&shape) as usize), &shape);
    let matmul = |shape, k, [dst, a, b, scale, bias]: [Tensor; 5]| {
        let product = Product {
            dst,
            a,
            b,
            scale,
            bias,
            ..Product::default()
        };
        Command::from(MatMul { shape, product, k })
    };
    let softmax = Rows {
        shape,
        dst: scores,
        src: scores,
        op: RowOp::Softmax,
        ..Rows::default()
    };
    let none = Tensor::ABSENT;
    vec![
        matmul(shape, c.features, [scores, c.query, c.key, c.scale, c.bias]),
        softmax.into(),
        matmul(c.shape, c.keys, [c.dst, scores, c.value, none, none]),
    ]
}

#[test]
fn attention_gives_the_bits_of_its_three_parts() {
    compare(cases::attention, 100, 0.0, three_parts);
}

#[test]
fn long_attention_is_close_to_its_three_parts() {
    compare(cases::long_attention, 40, 1e-5, three_parts);
}

#[test]
fn whole_pieces_of_long_attention_may_be_masked() {
    const KEYS: usize = 1000;
    let mut sim = Sim::new();
    // Each of the first three queries sees one key, and the last sees none.
    let mut mask = vec![f32::NEG_INFINITY; 4 * KEYS];
    (mask[0], mask[KEYS + 600], mask[3 * KEYS - 1]) = (0.0, -1e30, 0.0);
    let values: Vec<f32> = (0..KEYS).map(|key| key as f32).collect();
    let shape = [1, 1, 1, 1, 4, 1];
    let ones = Tensor::strided(sim.upload(&[1f32]), Type::F32, [0; RANK]);
    let c = Attention {
        shape,
        dst: dense(sim.alloc(16), &shape),
        query: ones,
        key: ones,
        value: dense(sim.upload(&values), &shape),
        bias: dense(sim.upload(&mask), &[1, 1, 1, 1, 4, KEYS as u32]),
        features: 1,
        keys: KEYS as u32,
        ..Attention::default()
    };
    sim.run(&[c.into()]).unwrap();
    let results = sim.read::<f32>(c.dst.address, 4);
    assert_eq!(results[..3], [0.0, 600.0, 999.0]);
    assert!(results[3].is_nan());
}

/// A `MatMul` by the numbers that the weights stand for.
fn by_numbers(sim: &mut Sim, command: Command) -> Vec<Command> {
    let Command::MatMulBits(c) = command else {
        unreachable!()
    };
    let (n, per_word) = (c.shape[5], 32 / c.bits);
    let word = |matrix: u64, rows: u32, row: u32, column: u32| {
        let index = (column / PANEL * rows + row) * PANEL + column % PANEL;
        sim.read::<u32>(matrix + 4 * u64::from(index), 1)[0]
    };
    let number = |index: u32| {
        let (row, column) = (index / n, index % n);
        let weights = word(c.weights, c.k.div_ceil(per_word), row / per_word, column);
        let weight = (weights >> (row % per_word * c.bits)) % (1 << c.bits);
        let of_block = |at| word(at, c.k.div_ceil(c.block), row / c.block, column);
        let zero = match c.zeros {
            0 => (1 << (c.bits - 1)) as f32,
            zeros => f32::from_bits(of_block(zeros)),
        };
        (weight as f32 - zero) * f32::from_bits(of_block(c.steps))
    };
    let numbers: Vec<f32> = (0..c.k * n).map(number).chain([0.0]).collect();
    let b = Tensor::strided(sim.upload(&numbers), Type::F32, [0, 0, 0, 0, n as i32, 1]);

    let (shape, mut product, k) = (c.shape, Product { b, ..c.product() }, c.k);
    if c.rounded && k > 0 {
        let mut left = shape;
        left[5] = k;
        let mut a = floats(sim, c.a, left);
        for block in a
            .chunks_mut(k as usize)
            .flat_map(|row| row.chunks_mut(c.block as usize))
        {
            let most = block.iter().fold(1e-30, |most, x| x.abs().max(most));
            let round = |x: &mut f32| *x = (*x * (127.0 / most)).round_ties_even() * (most / 127.0);
            block.iter_mut().for_each(round);
        }
        product.a = dense(sim.upload(&a), &left);
    }
    vec![MatMul { shape, product, k }.into()]
}

#[test]
fn a_product_by_bits_gives_the_bits_of_one_by_the_numbers_that_they_stand_for() {
    compare(cases::matmul_bits, 150, 0.0, by_numbers);
}

#[test]
fn a_rounded_product_is_close_to_one_of_the_rounded_numbers() {
    compare(cases::matmul_rounded, 100, 1e-4, by_numbers);
}
