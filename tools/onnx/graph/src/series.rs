// SPDX-License-Identifier: MIT

//! Plans for the steps of a decoder, which need no lowering.
//!
//! From one step to the next some extents of the inputs grow by one. The commands then stay the
//! same, but for numbers that change by a fixed amount, their *slope*. So two steps in a row give
//! the slopes, and a third lowering, for a step far ahead, shows whether they hold that far.
//!
//! Three points prove nothing of an arbitrary function. But lowering is a chain of sums, products,
//! quotients, extremes and comparisons. If the operands of one of these lie on a line, and its
//! result does at two neighbours and at a far point, then it does at all points between. A
//! [`Trace`] holds each link of the chain, so that each is checked. Where the argument fails, as
//! for a test of equality or a look into a table, the trace holds a number that must not change at
//! all.

use vnpu_hw::command::{BinaryOp, Command, MAX_SIZE};

use crate::program::{Program, Slot};
use crate::tensor::Tensor;
use crate::{Error, Result};

/// The numbers that a lowering's choices have followed from.
#[derive(Default)]
pub struct Trace {
    /// Numbers that must change by the same amount in every step.
    pub linear: Vec<i64>,
    /// Numbers that must not change.
    pub steady: Vec<i64>,
    /// Whether lowering has read a tensor's contents, which it cannot foresee for a later step.
    pub has_read: bool,
}

impl Trace {
    /// Notes an output of a node.
    pub fn note(&mut self, x: &Tensor) {
        self.linear.extend(x.shape.iter().map(|&it| it as i64));
        let numbers = x.known_integers().unwrap_or_default();
        self.linear.extend(&numbers);
        // A change of sign changes the meaning of a condition, or of an index.
        self.steady.extend(numbers.into_iter().map(i64::signum));
        // A table's contents are on no line, so a view of one must stay where it is.
        if x.is_known() {
            let place = x.strides.iter().chain([&x.offset]);
            self.steady.extend(place.map(|&it| it as i64));
        }
    }

    /// Notes the operands of an operation that is done on the host.
    pub fn note_binary(&mut self, op: BinaryOp, a: &Tensor, b: &Tensor) {
        let [a, b] = [a, b].map(|x| x.known_integers().unwrap_or_default());
        match op {
            BinaryOp::Equal => self
                .steady
                .extend(a.iter().zip(&b).map(|(a, b)| a.cmp(b) as i64)),
            BinaryOp::Div | BinaryOp::Mod => self.steady.extend(&b),
            _ => {}
        }
        self.linear.extend(a.into_iter().chain(b));
    }
}

/// A graph, lowered for inputs of certain shapes.
pub struct Lowered {
    pub input_shapes: Vec<Vec<usize>>,
    pub output_shapes: Vec<Vec<usize>>,
    pub program: Program,
    pub trace: Trace,
}

fn extents(shapes: &[Vec<usize>]) -> impl Iterator<Item = i64> + '_ {
    shapes.iter().flatten().map(|&extent| extent as i64)
}

/// A command as the words that it is encoded in.
fn words(command: &Command) -> Vec<i64> {
    let mut buffer = [0; MAX_SIZE];
    let (words, _) = command.encode(&mut buffer).as_chunks();
    words
        .iter()
        .map(|&it| u32::from_le_bytes(it).into())
        .collect()
}

/// Splits a slot into its kind, which must not change, and its size, which may.
fn without_size(slot: &Slot) -> (Slot, usize) {
    match slot {
        Slot::Working(size) => (Slot::Working(0), *size),
        other => (other.clone(), 0),
    }
}

/// The shapes at step `steps`, given those at steps 0 and 1.
fn advance(first: &[Vec<usize>], second: &[Vec<usize>], steps: i64) -> Vec<Vec<usize>> {
    let mut moved = first.to_vec();
    let slopes = extents(second)
        .zip(extents(first))
        .map(|(to, from)| to - from);
    for (extent, slope) in moved.iter_mut().flatten().zip(slopes) {
        *extent = (*extent as i64 + steps * slope) as usize;
    }
    moved
}

/// Whether each number of the third list is `steps` along the line from the first to the second.
fn on_lines([first, second, last]: [Vec<i64>; 3], steps: i64) -> bool {
    let slopes = (first.iter().zip(&second)).map(|(&from, &to)| i128::from(to) - i128::from(from));
    let expected = (first.iter().zip(slopes))
        .map(|(&from, slope)| i128::from(from) + i128::from(steps) * slope);
    first.len() == second.len() && expected.eq(last.into_iter().map(i128::from))
}

impl Lowered {
    /// Whether the two differ in nothing but numbers that may lie on a line, and no slot shrinks.
    fn is_like(&self, later: &Self) -> bool {
        let ranks = |it: &Self| {
            let shapes = it.input_shapes.iter().chain(&it.output_shapes);
            shapes.map(Vec::len).collect::<Vec<_>>()
        };
        let [own, other] = [self, later].map(|it| it.program.slots.iter().map(without_size));
        let [opcodes, later_opcodes] =
            [self, later].map(|it| it.program.commands.iter().map(|it| it.0.opcode()));
        [self, later]
            .iter()
            .all(|it| !it.trace.has_read && !it.program.has_tables())
            && self.trace.steady == later.trace.steady
            && self.trace.linear.len() == later.trace.linear.len()
            && ranks(self) == ranks(later)
            && opcodes.eq(later_opcodes)
            && own.len() == other.len()
            && own
                .zip(other)
                .all(|(own, other)| own.0 == other.0 && own.1 <= other.1)
    }

    /// Whether this looks like a decoder's next step after `earlier`.
    pub fn follows(&self, earlier: &Self) -> bool {
        let mut pairs = extents(&self.input_shapes).zip(extents(&earlier.input_shapes));
        self.input_shapes != earlier.input_shapes
            && pairs.all(|(now, before)| matches!(now - before, 0 | 1))
            && earlier.is_like(self)
    }

    /// The shapes of the inputs `steps` after `self`, where `next` is one step after it.
    pub fn inputs_after(&self, next: &Self, steps: i64) -> Vec<Vec<usize>> {
        advance(&self.input_shapes, &next.input_shapes, steps)
    }

    /// All its numbers but those of the commands.
    fn numbers(&self) -> Vec<i64> {
        let sizes = self
            .program
            .slots
            .iter()
            .map(|it| without_size(it).1 as i64);
        let numbers = extents(&self.output_shapes).chain(sizes);
        numbers.chain(self.trace.linear.iter().copied()).collect()
    }
}

/// The plans for steps 0 to `steps`.
pub struct Series {
    steps: i64,
    /// The shapes of the first two steps.
    inputs: [Vec<Vec<usize>>; 2],
    outputs: [Vec<Vec<usize>>; 2],
    /// The last step's program. Its working memory is large enough for every step.
    program: Program,
    /// For each command that changes: its index, and its words in the first two steps.
    changing: Vec<(usize, [Vec<i64>; 2])>,
}

impl Series {
    /// `second` follows `first`, and `last` is `steps` after `first`. `None` if they are on no
    /// line.
    pub fn new(first: &Lowered, second: &Lowered, last: Lowered, steps: i64) -> Option<Self> {
        let all = [first, second, &last];
        (second.is_like(&last) && on_lines(all.map(Lowered::numbers), steps)).then_some(())?;
        let mut changing = Vec::new();
        for index in 0..last.program.commands.len() {
            let commands = all.map(|it| &it.program.commands[index].0);
            if commands.iter().any(|&it| it != commands[0]) {
                on_lines(commands.map(words), steps).then_some(())?;
                changing.push((index, [commands[0], commands[1]].map(words)));
            }
        }
        Some(Self {
            steps,
            inputs: [first, second].map(|it| it.input_shapes.clone()),
            outputs: [first, second].map(|it| it.output_shapes.clone()),
            program: last.program,
            changing,
        })
    }

    /// The step whose inputs have these shapes, if there is one.
    pub fn step_of(&self, shapes: &[Vec<usize>]) -> Option<i64> {
        let [first, second] = &self.inputs;
        let axis = extents(first)
            .zip(extents(second))
            .position(|(from, to)| from != to)?;
        let step = extents(shapes).nth(axis)? - extents(first).nth(axis)?;
        let is_within = (0..=self.steps).contains(&step);
        (is_within && advance(first, second, step) == shapes).then_some(step)
    }

    pub fn plan(&self, step: i64) -> Result<Lowered> {
        let mut program = self.program.clone();
        for (index, [first, second]) in &self.changing {
            let words = first
                .iter()
                .zip(second)
                .map(|(from, to)| from + step * (to - from));
            let bytes: Vec<u8> = words.flat_map(|it| (it as u32).to_le_bytes()).collect();
            program.commands[*index].0 = Command::decode(&bytes).map_err(Error::new)?;
        }
        let at_step = |[first, second]: &[Vec<Vec<usize>>; 2]| advance(first, second, step);
        Ok(Lowered {
            input_shapes: at_step(&self.inputs),
            output_shapes: at_step(&self.outputs),
            program,
            trace: Trace::default(),
        })
    }
}
