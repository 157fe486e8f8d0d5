// SPDX-License-Identifier: MIT

//! Rewrites a graph into fewer passes over memory. Formulas that exporters spell out become single
//! nodes, and element-wise nodes become the tail of the node that feeds them.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, SQRT_2};

use vnpu_hw::command::{Type, UnaryOp};

use crate::builder::function;
use crate::ops;
use crate::product::Step;
use crate::tensor::Tensor;
use crate::{Attribute, Graph, Node, ValueId};

/// A node, and the steps that are done to its first output before that gets its name.
pub struct Fused {
    pub node: Node,
    pub tail: Vec<Step<Operand>>,
    /// Its `f32` outputs are stored as `f16`.
    pub rounds: bool,
}

#[derive(Clone, Copy)]
pub enum Operand {
    Value(ValueId),
    Number(f32),
}

impl Fused {
    pub fn reads(&self) -> impl Iterator<Item = ValueId> + '_ {
        let operands = self.tail.iter().filter_map(|step| match step {
            Step::Mul(Operand::Value(value)) | Step::Add(Operand::Value(value)) => Some(*value),
            _ => None,
        });
        self.node.inputs.iter().flatten().copied().chain(operands)
    }
}

/// A formula in one variable, whose reductions share one axis. `Add` and `Mul` match in either
/// order.
#[derive(Clone, Copy)]
enum Pattern {
    X,
    Number(f32),
    /// A number that models round in different ways.
    Near(f32),
    /// Any constant number, which is captured.
    Epsilon,
    Op(&'static str, &'static [Pattern]),
    Either(&'static [Pattern]),
}

use Pattern::{Either, Epsilon, Near, Number, Op, X};

/// `x / 2 * gate`, in each way that the product can be grouped.
macro_rules! half_x_times {
    ($gate:expr) => {
        Either(&[
            Op("Mul", &[Op("Mul", &[X, $gate]), Number(0.5)]),
            Op("Mul", &[Op("Mul", &[X, Number(0.5)]), $gate]),
            Op("Mul", &[X, Op("Mul", &[$gate, Number(0.5)])]),
        ])
    };
}

const OVER_ROOT_2: Pattern = Either(&[
    Op("Div", &[X, Near(SQRT_2)]),
    Op("Mul", &[X, Near(FRAC_1_SQRT_2)]),
]);
const ERF_GATE: Pattern = Op("Add", &[Op("Erf", &[OVER_ROOT_2]), Number(1.0)]);
const CUBE: Pattern = Either(&[
    Op("Pow", &[X, Number(3.0)]),
    Op("Mul", &[X, Op("Mul", &[X, X])]),
]);
const CUBIC: Pattern = Op("Add", &[X, Op("Mul", &[CUBE, Near(0.044715)])]);
const TANH: Pattern = Op(
    "Tanh",
    &[Op("Mul", &[CUBIC, Near(FRAC_2_SQRT_PI * FRAC_1_SQRT_2)])],
);
const TANH_GATE: Pattern = Op("Add", &[TANH, Number(1.0)]);
const CENTRED: Pattern = Op("Sub", &[X, Op("ReduceMean", &[X])]);
const SQUARED: Pattern = Either(&[
    Op("Pow", &[CENTRED, Number(2.0)]),
    Op("Mul", &[CENTRED, CENTRED]),
]);
const DEVIATION: Pattern = Op(
    "Sqrt",
    &[Op("Add", &[Op("ReduceMean", &[SQUARED]), Epsilon])],
);

const SHIFTED: Pattern = Op("Sub", &[X, Op("ReduceMax", &[X])]);
const POWERS: Pattern = Op("Exp", &[SHIFTED]);
const TOTAL: Pattern = Op("ReduceSum", &[POWERS]);

/// Each formula, with the operator that replaces it and its `approximate` attribute.
const FORMULAS: [(Pattern, &str, &str); 6] = [
    (half_x_times!(ERF_GATE), "Gelu", "none"),
    (half_x_times!(TANH_GATE), "Gelu", "tanh"),
    (Op("Mul", &[X, Op("Sigmoid", &[X])]), "Swish", ""),
    (Op("Div", &[CENTRED, DEVIATION]), "LayerNormalization", ""),
    (Op("Div", &[POWERS, TOTAL]), "Softmax", ""),
    (Op("Sub", &[SHIFTED, Op("Log", &[TOTAL])]), "LogSoftmax", ""),
];

/// The opset whose definitions the replacements follow.
const OPSET: i32 = 24;

#[derive(Clone, Copy, Default)]
struct Captures {
    x: Option<ValueId>,
    epsilon: f32,
    axis: Option<i64>,
}

struct Matcher<'a> {
    graph: &'a Graph,
    constants: &'a [Option<Tensor>],
    producers: Vec<Option<&'a Node>>,
}

impl Matcher<'_> {
    /// A constant that cannot change the shape of what it is combined with.
    fn number(&self, value: ValueId) -> Option<f32> {
        self.constants[value]
            .as_ref()
            .filter(|x| x.rank() == 0)?
            .known_real()
    }

    /// The one axis that a reduction is over, and keeps. The last is -1 where the rank is known.
    fn reduced_axis(&self, node: &Node) -> Option<i64> {
        let axes = match node.input(1) {
            Some(axes) => self.constants[axes].as_ref()?.known_integers()?,
            None => node.ints("axes")?.to_vec(),
        };
        let ([axis], 1) = (&axes[..], node.int("keepdims", 1)) else {
            return None;
        };
        let rank = self.graph.values[node.input(0)?]
            .shape
            .as_ref()
            .map_or(0, Vec::len);
        Some(if *axis == rank as i64 - 1 { -1 } else { *axis })
    }

    fn matches(&self, pattern: Pattern, value: ValueId, mut found: Captures) -> Option<Captures> {
        match pattern {
            X => found.x.is_none_or(|x| x == value).then_some(Captures {
                x: Some(value),
                ..found
            }),
            Number(wanted) => (self.number(value)? == wanted).then_some(found),
            Near(wanted) => {
                let is_half = matches!(self.graph.type_of(value), Ok(Type::F16));
                let error = (self.number(value)? / wanted - 1.0).abs();
                (error < if is_half { 5e-4 } else { 3e-7 }).then_some(found)
            }
            Epsilon => Some(Captures {
                epsilon: self.number(value)?,
                ..found
            }),
            Either(patterns) => patterns.iter().find_map(|&p| self.matches(p, value, found)),
            Op(operator, operands) => {
                let node = self.producers[value].filter(|node| node.operator == operator)?;
                if operator.starts_with("Reduce") {
                    let axis = self.reduced_axis(node)?;
                    // A layer normalisation over any other axis would take in those after it.
                    if *found.axis.get_or_insert(axis) != axis
                        || operator == "ReduceMean" && axis != -1
                    {
                        return None;
                    }
                }
                let in_order = |order: [usize; 2]| {
                    let mut pairs = operands.iter().zip(order);
                    pairs.try_fold(found, |found, (&p, i)| {
                        self.matches(p, node.input(i)?, found)
                    })
                };
                let commutes = matches!(operator, "Add" | "Mul");
                in_order([0, 1]).or_else(|| in_order([1, 0]).filter(|_| commutes))
            }
        }
    }

    /// Fuses a `MatMul` with the `DequantizeLinear` of its 4-bit weights, so that they stay packed.
    fn product_by_bits(&self, node: &Node) -> Option<Node> {
        let source = self.producers[node.input(1).filter(|_| node.operator == "MatMul")?]?;
        let (_, shape) = self.graph.narrow(source.input(0)?)?;
        let fits = source.operator == "DequantizeLinear"
            && shape.len() == 2
            && matches!(source.int("axis", 1), 0 | -2)
            && ops::is_block_size(source.int("block_size", 0))
            && (source.inputs.iter().flatten()).all(|&value| self.constants[value].is_some());
        fits.then(|| Node {
            operator: ops::MATMUL_DEQUANTIZED.into(),
            inputs: [&node.inputs[..1], &source.inputs].concat(),
            attributes: source.attributes.clone(),
            ..node.clone()
        })
    }

    /// The one node that does the formula of which `node` is the last step.
    fn replacement(&self, node: &Node) -> Option<Node> {
        FORMULAS
            .iter()
            .find_map(|&(pattern, operator, approximate)| {
                let found = self.matches(pattern, node.output(0)?, Captures::default())?;
                let attributes = vec![
                    ("approximate".into(), Attribute::Text(approximate.into())),
                    (
                        "axis".into(),
                        Attribute::Ints(vec![found.axis.unwrap_or(-1)]),
                    ),
                    ("epsilon".into(), Attribute::Floats(vec![found.epsilon])),
                ];
                Some(Node {
                    operator: operator.into(),
                    version: OPSET,
                    inputs: vec![found.x],
                    attributes,
                    ..node.clone()
                })
            })
    }
}

/// The step that `node` does to its input `index`, if it is one that a tail can hold. A step gives
/// the node's very result, unless that `is_score`: it goes only to a softmax, perhaps with a mask
/// added.
fn step(
    graph: &Graph,
    constants: &[Option<Tensor>],
    node: &Node,
    index: usize,
    is_score: bool,
) -> Option<Step<Operand>> {
    let number = |index| {
        constants[node.input(index)?]
            .as_ref()
            .filter(|x| x.rank() == 0)?
            .known_real()
    };
    let bound = |index, name, default| match node.input(index) {
        Some(_) => number(index).filter(|bound| !bound.is_nan()),
        None => Some(node.float(name, default)),
    };
    if graph.type_of(node.output(0)?).ok()? != Type::F32 {
        return None;
    }
    match (node.operator.as_str(), index) {
        ("Add", _) => Some(Step::Add(Operand::Value(node.input(1 - index)?))),
        ("Mul", _) => Some(Step::Mul(Operand::Value(node.input(1 - index)?))),
        ("Div", 0) => {
            // A product can only multiply, and only a power of two has an exact reciprocal. A
            // softmax is inexact anyway, and attention is one command only with its scale inside.
            let (divisor, factor) = (number(1)?, number(1)?.recip());
            let is_exact = f64::from(divisor) * f64::from(factor) == 1.0;
            (factor.is_normal() && (is_exact || is_score))
                .then_some(Step::Mul(Operand::Number(factor)))
        }
        ("Cast", 0) => (graph.type_of(node.input(0)?).ok()? == Type::I32).then_some(Step::ToFloat),
        ("Clip", 0) => {
            let (low, high) = (bound(1, "min", f32::MIN)?, bound(2, "max", f32::MAX)?);
            Some(Step::Apply(function(UnaryOp::Clip, low, high)))
        }
        (_, 0) => ops::activation(node).map(Step::Apply),
        _ => None,
    }
}

/// The nodes that compute the outputs of `graph`, in order. `constants` has an entry for each
/// value.
pub fn fuse(graph: &Graph, constants: &[Option<Tensor>]) -> Vec<Fused> {
    let mut producers = vec![None; graph.values.len()];
    for node in &graph.nodes {
        node.outputs
            .iter()
            .flatten()
            .for_each(|&output| producers[output] = Some(node));
    }
    let matcher = Matcher {
        graph,
        constants,
        producers,
    };

    // Walking backwards leaves out what only a replaced formula used.
    let mut uses = vec![0usize; graph.values.len()];
    graph.outputs.iter().for_each(|&output| uses[output] += 1);
    // For each value, how many of its uses are by a softmax, directly or through additions.
    let mut softmax_uses = vec![0; graph.values.len()];
    let mut live = Vec::new();
    for node in graph.nodes.iter().rev() {
        if node
            .outputs
            .iter()
            .flatten()
            .any(|&output| uses[output] > 0)
        {
            let replacement = matcher
                .product_by_bits(node)
                .or_else(|| matcher.replacement(node));
            let node = replacement.unwrap_or_else(|| node.clone());
            let is_score = node.output(0).is_some_and(|y| softmax_uses[y] == uses[y]);
            let to_softmax = node.operator == "Softmax" || node.operator == "Add" && is_score;
            for &input in node.inputs.iter().flatten() {
                uses[input] += 1;
                softmax_uses[input] += usize::from(to_softmax);
            }
            live.push((node, is_score));
        }
    }

    let mut fused: Vec<Option<Fused>> = Vec::new();
    // For each value that a tail could go on from, the index of its node in `fused`.
    let mut heads: Vec<Option<usize>> = vec![None; graph.values.len()];
    for (node, is_score) in live.into_iter().rev() {
        let extended = node.inputs.iter().enumerate().find_map(|(index, &input)| {
            let head = heads[input?].filter(|_| input.is_some_and(|input| uses[input] == 1))?;
            let step = step(graph, constants, &node, index, is_score)?;
            // The head moves here, where the step's operand is sure to exist.
            let mut head = fused[head].take()?;
            head.tail.push(step);
            head.node.outputs[0] = node.output(0);
            Some(head)
        });
        let next = extended.unwrap_or(Fused {
            node,
            tail: Vec::new(),
            rounds: false,
        });
        if let (true, [Some(output)]) = (ops::takes_tail(&next.node), &next.node.outputs[..]) {
            heads[*output] = Some(fused.len());
        }
        fused.push(Some(next));
    }
    fused.into_iter().flatten().collect()
}
