// SPDX-License-Identifier: MIT

//! Finds the first node that turns finite inputs into an infinity or a NaN.
//!
//! Each float that could be the first is reduced to one *word*, which is finite only if all its
//! elements are. The words are one more output of the run, and are looked through on the host.

use std::sync::Arc;

use vnpu_hw::command::{ReduceOp, Type};

use crate::builder::Builder;
use crate::fuse::Fused;
use crate::narrow::ROUND_WEIGHT;
use crate::tensor::Tensor;
use crate::{Argument, Device, Graph, Result, ValueId};

/// Is told of a node that has overflowed.
pub type Alarm = Arc<dyn Fn(&str) + Send + Sync>;

/// Operators whose results are finite if their inputs are, and so need no word.
const HARMLESS: &str = "Abs Clip Concat DepthToSpace Dropout Erf Expand Flatten Gather \
    GatherElements GatherND Identity Max MaxPool Min Neg Pad Relu Reshape Sigmoid Slice \
    SpaceToDepth Split Squeeze Tanh Tile Transpose Unsqueeze";

/// How one value is watched.
#[derive(Clone, Copy)]
struct Probe {
    word: usize,
    op: ReduceOp,
}

pub struct Watch<D: Device> {
    /// By value.
    probes: Vec<Option<Probe>>,
    /// By value: it is a constant that was an infinity or a NaN in the model already.
    was_infinite: Vec<bool>,
    words: Argument<D>,
    alarm: Alarm,
}

/// By value: whether it goes only to a softmax, directly or through additions.
fn scores(graph: &Graph, nodes: &[Fused]) -> Vec<bool> {
    let mut is_score = vec![true; graph.values.len()];
    graph.outputs.iter().for_each(|&it| is_score[it] = false);
    for fused @ Fused { node, .. } in nodes.iter().rev() {
        let adds_to_score = node.operator == "Add" && node.output(0).is_some_and(|y| is_score[y]);
        if node.operator != "Softmax" && !adds_to_score {
            fused.reads().for_each(|it| is_score[it] = false);
        }
    }
    is_score
}

impl<D: Device> Watch<D> {
    /// Watches the nodes that [`narrow`](crate::narrow::narrow) gave.
    pub fn new(
        device: &D,
        graph: &Graph,
        nodes: &[Fused],
        constants: &[Option<Tensor>],
        alarm: Alarm,
    ) -> Result<Self> {
        let is_score = scores(graph, nodes);

        // No sum of numbers that fit `f16` overflows `f32`. An input is not rounded yet, but one
        // whose sum overflows is too large for `f16` all the same.
        let mut watched: Vec<_> = (graph.inputs.iter().map(|&it| (it, ReduceOp::SumAbs))).collect();
        for Fused { node, .. } in nodes.iter().filter(|it| it.rounds) {
            let operator = node.operator.as_str();
            if operator != ROUND_WEIGHT && !HARMLESS.split(' ').any(|it| it == operator) {
                // A mask may push a score to minus infinity, which a softmax takes as meant.
                let probe = |&output: &ValueId| match operator == "Add" && is_score[output] {
                    true => (output, ReduceOp::Max),
                    false => (output, ReduceOp::SumAbs),
                };
                watched.extend(node.outputs.iter().flatten().map(probe));
            }
        }
        watched.retain(|&(value, _)| graph.type_of(value).is_ok_and(Type::is_float));
        let mut probes = vec![None; graph.values.len()];
        for (word, &(value, op)) in watched.iter().enumerate() {
            probes[value] = Some(Probe { word, op });
        }

        let count = watched.len().max(1);
        let number = |constant: &Option<Tensor>| constant.as_ref()?.known_real();
        let is_infinite = |constant| number(constant).is_some_and(|it| !it.is_finite());
        Ok(Self {
            probes,
            was_infinite: constants.iter().map(is_infinite).collect(),
            words: Argument::new(device, &[count], count * size_of::<f32>())?,
            alarm,
        })
    }

    /// Where a run must put the tensor that [`Watch::begin`] made.
    pub fn output(&self) -> Argument<D> {
        self.words.clone()
    }

    /// Makes the words of one lowering.
    pub fn begin(&self, b: &mut Builder) -> Result<Tensor> {
        b.duplicate(&Tensor::filled(Type::F32, &self.words.shape, 0))
    }

    /// Fills in the word of `value`, which has just been lowered to `x`, if it has one.
    pub fn measure(
        &self,
        b: &mut Builder,
        words: &Tensor,
        value: ValueId,
        x: &Tensor,
    ) -> Result<()> {
        let Some(probe) = self.probes[value].filter(|_| x.count() > 0) else {
            return Ok(());
        };
        let x = b.addressable(&x.permute(&x.memory_order()).trailing(1))?;
        let axes: Vec<usize> = (0..x.rank()).collect();
        let word = b.reduce(probe.op, Type::F32, &x, &axes)?;
        let word = b.reshape(&word, &[1])?;
        b.copy(&words.narrow(0, probe.word, 1), &word)
    }

    /// Raises the alarm if a node has overflowed in the run that has just ended.
    pub fn check(&self, graph: &Graph, nodes: &[Fused]) -> Result<()> {
        let bytes = self.words.read(self.words.shape[0] * size_of::<f32>())?;
        let (words, _) = bytes.as_chunks();
        let measured = |value: ValueId| {
            self.probes[value].map(|probe| !f32::from_le_bytes(words[probe.word]).is_finite())
        };
        let mut is_infinite = self.was_infinite.clone();
        for &input in &graph.inputs {
            is_infinite[input] = measured(input) == Some(true);
        }
        for fused in nodes {
            let excused = fused.reads().any(|value| is_infinite[value]);
            for &output in fused.node.outputs.iter().flatten() {
                let is_float = graph.type_of(output).is_ok_and(Type::is_float);
                is_infinite[output] = measured(output).unwrap_or(excused && is_float);
                if is_infinite[output] && !excused {
                    let (operator, name) = (&fused.node.operator, graph.label(&fused.node));
                    (self.alarm)(&format!("{operator} {name:?}"));
                    return Ok(());
                }
            }
        }
        Ok(())
    }
}
