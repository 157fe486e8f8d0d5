// SPDX-License-Identifier: MIT

//! LSTM, GRU and RNN. The inputs of all the steps are projected at once, and the steps are
//! unrolled.

use vnpu_hw::command::BinaryOp::{Add, Greater, Mul, Sub};
use vnpu_hw::command::{TernaryOp, Type, UnaryOp};

use super::quantize::{self, Quantized};
use super::Call;
use crate::builder::{function, Builder};
use crate::error::{ensure, fail};
use crate::product::{Factor, Step, Tail};
use crate::tensor::Tensor;
use crate::{Node, Result};

// The inputs that all three share, and those of an LSTM.
const WEIGHTS: usize = 1;
const RECURRENCE: usize = 2;
const BIASES: usize = 3;
const LENGTHS: usize = 4;
const STATES: [usize; 2] = [5, 6];
const PEEPHOLES: usize = 7;

/// The gates of a cell, and its activations unless the node names others.
fn layout(node: &Node) -> (usize, &'static [UnaryOp]) {
    use UnaryOp::{Sigmoid, Tanh};
    match node.operator.as_str() {
        "RNN" => (1, &[Tanh]),
        "GRU" => (3, &[Sigmoid, Tanh]),
        _ => (4, &[Sigmoid, Tanh, Tanh]),
    }
}

fn directions(node: &Node) -> usize {
    1 + usize::from(node.text("direction", "") == "bidirectional")
}

/// The activations of each direction in turn.
pub(super) fn activations(node: &Node) -> Result<Vec<UnaryOp>> {
    let usual = layout(node).1.repeat(directions(node));
    let named = node.text("activations", "").split_whitespace();
    let named = named.map(|name| match name.to_lowercase().as_str() {
        "relu" => Ok(UnaryOp::Relu),
        "sigmoid" => Ok(UnaryOp::Sigmoid),
        "tanh" => Ok(UnaryOp::Tanh),
        _ => fail!("the activation {name} is not supported"),
    });
    let named = named.collect::<Result<Vec<_>>>()?;
    Ok(if named.len() < usual.len() {
        usual
    } else {
        named
    })
}

/// A matrix of `inputs` by `gates * hidden` weights.
enum Matrix {
    Floats(Tensor),
    Bytes(Box<Quantized>),
}

impl Matrix {
    /// The weights at input `index` for one direction. `columns` is the first gate that is wanted,
    /// and the number of gates.
    fn new(
        b: &mut Builder,
        n: &Call,
        index: usize,
        direction: usize,
        columns: [usize; 2],
    ) -> Result<Self> {
        let of_direction = |index| {
            let x = n.ranked(index, 1)?;
            ensure!(
                x.shape[0] == directions(n),
                "input {index} of shape {:?} does not fit the direction",
                x.shape
            );
            Ok(x.select(0, direction))
        };
        let is_quantized = n.operator == "DynamicQuantizeLSTM";
        let (matrix, gates) = (of_direction(index)?, layout(n).0);
        ensure!(matrix.rank() == 2, "input {index} needs rank 3");
        let matrix = if is_quantized {
            matrix
        } else {
            matrix.move_axis(0, 1)
        };
        let hidden = matrix.split_axis(1, gates)?.shape[2];
        let matrix = matrix.narrow(1, columns[0] * hidden, columns[1] * hidden);
        // Only a whole constant is packed, so each part becomes one.
        let part = [index, direction, columns[0]].map(|it| it as i64);
        let tensor = n.derived(b, &[index], &part, |b| b.duplicate(&matrix))?;
        if !is_quantized {
            return Ok(Self::Floats(tensor));
        }
        let zero = Some(of_direction(7 + 2 * index)?);
        let (factor, scale) = (Factor { tensor, zero }, of_direction(6 + 2 * index)?);
        Ok(Self::Bytes(Box::new(Quantized { factor, scale })))
    }

    fn multiply(&self, b: &mut Builder, x: &Tensor, addend: &Tensor) -> Result<Tensor> {
        let mut tail: Tail = vec![Step::Add(addend.clone())];
        match self {
            Self::Floats(weights) => b.matmul(x.into(), weights.into(), &mut tail),
            Self::Bytes(weights) => {
                let x = quantize::dynamically(b, x)?;
                quantize::scaled_product(b, &x, weights, &mut tail)
            }
        }
    }
}

/// What one direction does in each step.
struct Cell<'a> {
    node: &'a Node,
    activations: &'a [UnaryOp],
    /// The weights of the state. A GRU has a matrix for its two gates and one for the new state.
    recurrence: Vec<Matrix>,
    /// What a GRU adds to the product for its new state.
    inner_bias: Tensor,
    peepholes: Option<Tensor>,
}

impl Cell<'_> {
    fn activate(&self, b: &mut Builder, which: usize, x: &Tensor) -> Result<Tensor> {
        let mut x = b.from(x);
        if let Some(&[limit]) = self.node.floats("clip") {
            x = x.then(function(UnaryOp::Clip, -limit, limit));
        }
        x.then(self.activations[which]).end()
    }

    /// The next `[hidden, cell]` state. `input` is this step's projection, with the biases.
    fn step(&self, b: &mut Builder, input: &Tensor, [h, c]: &[Tensor; 2]) -> Result<[Tensor; 2]> {
        let width = h.shape[1];
        let gates = |x: &Tensor, first, count| x.narrow(1, first * width, count * width);
        if let [for_gates, for_state] = &self.recurrence[..] {
            let sums = for_gates.multiply(b, h, &gates(input, 0, 2))?;
            let both = self.activate(b, 0, &sums)?;
            let (update, reset) = (gates(&both, 0, 1), gates(&both, 1, 1));
            let recurring = if self.node.flag("linear_before_reset") {
                let product = for_state.multiply(b, h, &self.inner_bias)?;
                b.binary(Mul, &reset, &product)?
            } else {
                let product = b.binary(Mul, &reset, h)?;
                for_state.multiply(b, &product, &self.inner_bias)?
            };
            let sum = b.binary(Add, &recurring, &gates(input, 2, 1))?;
            let new = self.activate(b, 1, &sum)?;
            let new = b.from(1.0).with(Sub, &update).with(Mul, new).end()?;
            return Ok([b.from(update).with(Mul, h).with(Add, new).end()?, c.clone()]);
        }
        let sums = self.recurrence[0].multiply(b, h, input)?;
        if self.node.operator == "RNN" {
            return Ok([self.activate(b, 0, &sums)?, c.clone()]);
        }
        // The gates are for input, output and forgetting. After them comes the new cell state.
        let gate = |b: &mut Builder, index, c: &Tensor| {
            let mut sum = gates(&sums, index, 1);
            if let Some(peepholes) = &self.peepholes {
                let seen = [&peepholes.select(0, index), c, &sum];
                sum = b.ternary(TernaryOp::MulAdd, Type::F32, seen)?;
            }
            self.activate(b, 0, &sum)
        };
        let admit = gate(b, 0, c)?;
        let keep = match self.node.flag("input_forget") {
            true => b.from(1.0).with(Sub, &admit).end()?,
            false => gate(b, 2, c)?,
        };
        let new = self.activate(b, 1, &gates(&sums, 3, 1))?;
        let new = b.binary(Mul, &admit, &new)?;
        let c = b.ternary(TernaryOp::MulAdd, Type::F32, [&keep, c, &new])?;
        let show = gate(b, 1, &c)?;
        Ok([
            b.from(&c).then(self.activations[2]).with(Mul, show).end()?,
            c,
        ])
    }
}

/// Runs one direction over `x`, which is by step, batch and feature. It fills `outputs` by step,
/// and turns `state` into the last.
fn run(
    b: &mut Builder,
    n: &Call,
    direction: usize,
    x: &Tensor,
    outputs: &Tensor,
    state: &mut [Tensor; 2],
) -> Result<()> {
    let ((gates, usual), [steps, batch, width]) = (layout(n), [0, 1, 2].map(|d| outputs.shape[d]));
    let mut optional = |index, shape: &[usize]| {
        let reshape = |x| b.reshape(x, &[&[directions(n)], shape].concat());
        let given = n.optional(index).map(reshape).transpose();
        given.map(|x| x.map(|x| x.select(0, direction)))
    };
    let peepholes = optional(PEEPHOLES, &[3, width])?;
    let biases = optional(BIASES, &[2, gates * width])?;
    let biases = biases.unwrap_or(Tensor::filled(Type::F32, &[2, gates * width], 0));
    let biases = b.cast(&biases, Type::F32)?;
    let bias = b.duplicate(&biases.select(0, 0))?;
    // A GRU's reset gate may have to scale the last part of the second bias.
    let parts: &[[usize; 2]] = match gates {
        3 => &[[0, 2], [2, 1]],
        _ => &[[0, gates]],
    };
    let [sum, second] =
        [&bias, &biases.select(0, 1)].map(|it| it.narrow(0, 0, parts[0][1] * width));
    b.binary_into(Add, &sum, &sum, &second)?;
    let projected = Matrix::new(b, n, WEIGHTS, direction, [0, gates])?.multiply(b, x, &bias)?;

    let recurrence = parts
        .iter()
        .map(|&part| Matrix::new(b, n, RECURRENCE, direction, part));
    let cell = Cell {
        node: n,
        activations: &activations(n)?[direction * usual.len()..],
        recurrence: recurrence.collect::<Result<_>>()?,
        inner_bias: biases.select(0, 1).narrow(0, (gates - 1) * width, width),
        peepholes,
    };
    let lengths = n
        .optional(LENGTHS)
        .map(|it| b.reshape(it, &[batch, 1]))
        .transpose()?;
    let is_reversed = direction == 1 || n.text("direction", "") == "reverse";
    for step in (0..steps).map(|it| if is_reversed { steps - 1 - it } else { it }) {
        let mut next = cell.step(b, &projected.select(0, step), state)?;
        let mut output = next[0].clone();
        if let Some(lengths) = &lengths {
            let is_live = b.from(lengths).with(Greater, step as i64).end()?;
            output = b.from(&is_live).choose(output, 0.0).end()?;
            for (new, old) in next.iter_mut().zip(&*state) {
                *new = b.select(&is_live, new, old)?;
            }
        }
        b.copy(&outputs.select(0, step), &output)?;
        *state = next;
    }
    // The CPU provider gives zeros for a sequence with no steps.
    for (last, lengths) in state.iter_mut().zip(lengths.iter().cycle()) {
        *last = b.from(lengths).choose(&*last, 0.0).end()?;
    }
    Ok(())
}

pub(super) fn recurrent(b: &mut Builder, n: &mut Call) -> Result<Vec<Tensor>> {
    let batch_first = usize::from(n.flag("layout"));
    let x = n.ranked(0, 3)?.move_axis(batch_first, 0);
    let recurrence = &n.ranked(RECURRENCE, 3)?.shape;
    let width = recurrence[1].min(recurrence[2]);
    ensure!(
        x.rank() == 3 && recurrence[1].max(recurrence[2]) == layout(n).0 * width,
        "an input of shape {:?} does not fit recurrence weights of shape {recurrence:?}",
        x.shape
    );
    let shape = [directions(n), x.shape[1], width];
    let outputs = b.working(Type::F32, &[&x.shape[..1], &shape].concat())?;
    let lasts = [b.working(Type::F32, &shape)?, b.working(Type::F32, &shape)?];
    let [hidden, cell] = STATES.map(|index| match n.optional(index) {
        Some(_) if x.shape[0] > 0 => n
            .ranked(index, 3)?
            .move_axis(batch_first, 0)
            .broadcast(&shape),
        _ => Ok(Tensor::filled(Type::F32, &shape, 0)),
    });
    let firsts = [hidden?, cell?];
    for direction in 0..shape[0] {
        let mut state = firsts.each_ref().map(|it| it.select(0, direction));
        run(
            b,
            n,
            direction,
            &x,
            &outputs.select(1, direction),
            &mut state,
        )?;
        for (last, state) in lasts.iter().zip(&state) {
            b.copy(&last.select(0, direction), state)?;
        }
    }
    let outputs = outputs.move_axis(2 * batch_first, 0);
    let [hidden, cell] = lasts.map(|it| it.move_axis(batch_first, 0));
    Ok(vec![outputs, hidden, cell])
}
