// SPDX-License-Identifier: MIT

//! A small network that reads digits, as commands and as plain loops.
//!
//! It needs no training. The convolution finds edges, and the dense layer scores how near these are
//! to the edges of each digit of a built-in font.

use std::array;

use libvnpu::command::{
    Command, Conv, MatMul, Pool, PoolOp, Product, RowOp, Rows, Shape, Tensor, Type, UnaryOp, Window,
};
use libvnpu::{Buffer, Result, Vm};

pub const HEIGHT: usize = 12;
pub const WIDTH: usize = 8;
pub const CLASSES: usize = 10;
const CHANNELS: usize = 4;
const FEATURES: usize = HEIGHT / 2 * (WIDTH / 2) * CHANNELS;

pub type Image = [[f32; WIDTH]; HEIGHT];

/// Five rows of three pixels, one octal digit a row.
const FONT: [u16; CLASSES] = [
    0o75557, 0o26227, 0o71747, 0o71717, 0o55711, 0o74717, 0o74757, 0o71111, 0o75757, 0o75717,
];

/// A digit at twice the font's size, with a border.
fn glyph(digit: usize) -> Image {
    array::from_fn(|y| {
        array::from_fn(|x| {
            let inside = (1..HEIGHT - 1).contains(&y) && (1..WIDTH - 1).contains(&x);
            f32::from(inside && FONT[digit] >> (14 - (y - 1) / 2 * 3 - (x - 1) / 2) & 1 != 0)
        })
    })
}

/// Pictures of `digits`, with the same noise on every run.
pub fn noisy_images(digits: &[usize]) -> Vec<Image> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut spoil = |pixel: f32| pixel * 0.68 + random.f32() * 0.32;
    digits
        .iter()
        .map(|&digit| glyph(digit).map(|row| row.map(&mut spoil)))
        .collect()
}

/// For each tap of a 3 x 3 window, its weight in the gradients up, down, left and right.
fn filters() -> [[f32; CHANNELS]; 9] {
    array::from_fn(|tap| {
        let (y, x) = ((tap / 3) as f32 - 1.0, (tap % 3) as f32 - 1.0);
        let (vertical, horizontal) = (y * (2.0 - x.abs()) / 4.0, x * (2.0 - y.abs()) / 4.0);
        [vertical, -vertical, horizontal, -horizontal]
    })
}

/// Convolution, ReLU and 2 x 2 maximum pooling, with channels innermost.
fn features(image: &Image) -> [f32; FEATURES] {
    let filters = filters();
    let edge = |y: usize, x: usize, channel: usize| {
        let pixel = |tap: usize| {
            let row = image.get((y + tap / 3).checked_sub(1)?)?;
            row.get((x + tap % 3).checked_sub(1)?)
        };
        let term = |tap| pixel(tap).map(|pixel| pixel * filters[tap][channel]);
        (0..9).filter_map(term).sum::<f32>()
    };
    array::from_fn(|index| {
        let (cell, channel) = (index / CHANNELS, index % CHANNELS);
        let (y, x) = (cell / (WIDTH / 2) * 2, cell % (WIDTH / 2) * 2);
        (0..4)
            .map(|i| edge(y + i / 2, x + i % 2, channel))
            .fold(0.0, f32::max)
    })
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// The dense layer.
pub struct Network {
    weights: [[f32; FEATURES]; CLASSES],
    bias: [f32; CLASSES],
}

/// The network and its input in device memory.
pub struct Loaded {
    pub commands: [Command; 4],
    pub probabilities: Buffer,
    _buffers: [Buffer; 6],
}

/// A row-major tensor that fills `buffer`.
fn dense(buffer: &Buffer, shape: Shape) -> Tensor {
    Tensor::dense(buffer.address(), Type::F32, &shape).expect("these tensors are small")
}

/// A square window over a whole image.
fn window(side: u32, stride: u32, pad: i32) -> Window {
    Window {
        input: [1, HEIGHT as u32, WIDTH as u32],
        kernel: [1, side, side],
        stride: [1, stride, stride],
        dilation: [1; 3],
        pad: [0, pad, pad],
    }
}

impl Network {
    pub fn new() -> Self {
        let weights = array::from_fn(|digit| features(&glyph(digit)));
        let bias = weights.map(|template| -dot(&template, &template) / 2.0);
        Self { weights, bias }
    }

    /// The probability of each digit, worked out on the CPU.
    pub fn reference(&self, image: &Image) -> [f32; CLASSES] {
        let features = features(image);
        let odds: [f32; CLASSES] =
            array::from_fn(|digit| (dot(&features, &self.weights[digit]) + self.bias[digit]).exp());
        odds.map(|one| one / odds.iter().sum::<f32>())
    }

    /// Uploads the network and `images`, and makes the commands that do what `reference` does.
    pub fn load(&self, vm: &Vm, images: &[Image]) -> Result<Loaded> {
        let (input, filters) = (vm.buffer_from(images)?, vm.buffer_from(&filters())?);
        let (weights, bias) = (vm.buffer_from(&self.weights)?, vm.buffer_from(&self.bias)?);
        let floats = |each: usize| vm.buffer(images.len() * each * size_of::<f32>());
        let (edges, pooled) = (floats(HEIGHT * WIDTH * CHANNELS)?, floats(FEATURES)?);
        let probabilities = floats(CLASSES)?;

        let [batch, height, width, channels, features, classes] =
            [images.len(), HEIGHT, WIDTH, CHANNELS, FEATURES, CLASSES].map(|n| n as u32);
        let picture = [1, batch, 1, height, width, channels];
        let halved = [1, batch, 1, height / 2, width / 2, channels];
        let matrix = |rows, columns| [1, 1, 1, 1, rows, columns];
        let scores = dense(&probabilities, matrix(batch, classes));
        let convolve = Conv {
            shape: picture,
            product: Product {
                dst: dense(&edges, picture),
                a: dense(&input, [1, batch, 1, height, width, 1]),
                b: dense(&filters, matrix(9, channels)),
                activation: UnaryOp::Relu.into(),
                ..Product::default()
            },
            window: window(3, 1, 1),
            channels: 1,
            spread: [1; 3],
        };
        let pool = Pool {
            shape: halved,
            dst: dense(&pooled, halved),
            src: dense(&edges, picture),
            window: window(2, 2, 0),
            op: PoolOp::Max,
            ..Pool::default()
        };
        let score = MatMul {
            shape: matrix(batch, classes),
            product: Product {
                dst: scores,
                a: dense(&pooled, matrix(batch, features)),
                // The strides transpose it.
                b: Tensor::strided(
                    weights.address(),
                    Type::F32,
                    [0, 0, 0, 0, 1, features as i32],
                ),
                bias: dense(&bias, matrix(1, classes)),
                ..Product::default()
            },
            k: features,
        };
        let softmax = Rows {
            shape: matrix(batch, classes),
            dst: scores,
            src: scores,
            op: RowOp::Softmax,
            ..Rows::default()
        };
        Ok(Loaded {
            commands: [convolve.into(), pool.into(), score.into(), softmax.into()],
            probabilities,
            _buffers: [input, filters, weights, bias, edges, pooled],
        })
    }
}

#[test]
fn the_reference_reads_every_digit_through_the_noise() {
    let (network, digits) = (Network::new(), Vec::from_iter(0..CLASSES));
    for (digit, image) in noisy_images(&digits).iter().enumerate() {
        let probabilities = network.reference(image);
        assert!(
            probabilities.iter().all(|&p| p <= probabilities[digit]),
            "{digit}: {probabilities:?}"
        );
    }
}
