// SPDX-License-Identifier: MIT

//! An ONNX graph, as far as lowering needs it.

use serde::{Deserialize, Serialize};
use vnpu_hw::command::Type;

use crate::error::fail;
use crate::tensor::{count, extents};
use crate::Result;

/// An index into [`Graph::values`].
pub type ValueId = usize;

/// Nodes, and the values that flow between them.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Graph {
    /// Every value that a node reads or writes.
    pub values: Vec<Value>,
    /// Each after those that it depends on.
    pub nodes: Vec<Node>,
    /// What a run is given.
    pub inputs: Vec<ValueId>,
    /// What a run gives.
    pub outputs: Vec<ValueId>,
}

/// What is known of a value before any run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Value {
    /// Its name in the model.
    pub name: String,
    /// ONNX's number for its element type, or 0 if it is not known to be a tensor.
    pub element_type: i32,
    /// Its extents, negative where they vary, if its rank is known.
    pub shape: Option<Vec<i64>>,
    /// Whether the model holds its contents.
    pub is_constant: bool,
}

impl Value {
    pub(crate) fn scalar_u64(name: &str) -> Self {
        Self {
            name: name.into(),
            element_type: 13,
            shape: Some(Vec::new()),
            is_constant: false,
        }
    }
}

/// An integer type of which a byte holds several, the first in its low bits.
#[derive(Clone, Copy, Default)]
pub(crate) struct Narrow {
    pub bits: usize,
    pub is_signed: bool,
}

impl Narrow {
    pub fn unsigned(bits: usize) -> Self {
        let is_signed = false;
        Self { bits, is_signed }
    }
}

/// One use of an operator.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Node {
    /// Its name in the model, which may be empty.
    pub name: String,
    /// The operator.
    pub operator: String,
    /// The operator's domain, empty for ONNX's own.
    pub domain: String,
    /// The opset in which this version of the operator first stood.
    pub version: i32,
    /// Whether a provider that was asked earlier has claimed it.
    pub taken: bool,
    /// `None` for an optional input that is left out.
    pub inputs: Vec<Option<ValueId>>,
    /// `None` for an optional output that is left out.
    pub outputs: Vec<Option<ValueId>>,
    /// Values that its subgraphs read.
    pub captures: Vec<ValueId>,
    /// Its attributes by name.
    pub attributes: Vec<(String, Attribute)>,
}

/// An attribute's value. A single number is a list of one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Attribute {
    /// Integers.
    Ints(Vec<i64>),
    /// Floats.
    Floats(Vec<f32>),
    /// A string, or several with a space after each.
    Text(String),
    /// The bytes of a tensor, or of a string that is no text.
    Tensor(Vec<u8>),
    /// A kind that no supported operator has.
    Other,
}

/// The chip's type for ONNX's element type `number`.
pub(crate) fn chip_type(number: i32) -> Result<Type> {
    Ok(match number {
        1 => Type::F32,
        2 => Type::U8,
        3 => Type::I8,
        4 => Type::U16,
        5 => Type::I16,
        6 => Type::I32,
        7 => Type::I64,
        9 => Type::Bool,
        10 => Type::F16,
        12 => Type::U32,
        13 => Type::U64,
        16 => Type::Bf16,
        0 => fail!("it is not known to be a tensor"),
        8 => fail!("the chip has no strings"),
        11 => fail!("the chip has no float64"),
        14 | 15 => fail!("the chip has no complex numbers"),
        17..=20 | 24 => fail!("the chip has no 8-bit floats"),
        21..=23 | 25 | 26 => fail!("the chip has no types narrower than a byte"),
        _ => fail!("the chip lacks element type {number}"),
    })
}

impl Graph {
    /// Adds a value.
    pub fn add_value(&mut self, value: Value) -> ValueId {
        self.values.push(value);
        self.values.len() - 1
    }

    /// What to call a node in a message: its name, or else that of its first output.
    pub fn label<'a>(&'a self, node: &'a Node) -> &'a str {
        match node.outputs.iter().flatten().next() {
            Some(&output) if node.name.is_empty() => &self.values[output].name,
            _ => &node.name,
        }
    }

    pub(crate) fn type_of(&self, value: ValueId) -> Result<Type> {
        chip_type(self.values[value].element_type)
    }

    /// The type and shape of a value that has a narrow type and a fixed shape.
    pub(crate) fn narrow(&self, value: ValueId) -> Option<(Narrow, Vec<usize>)> {
        let (bits, is_signed) = match self.values[value].element_type {
            21 => (4, false),
            22 => (4, true),
            _ => return None,
        };
        let shape = extents(self.values[value].shape.as_ref()?).ok()?;
        Some((Narrow { bits, is_signed }, shape))
    }

    /// The type and shape of the tensor for a value of `shape`. A narrow one is a row of bytes.
    pub(crate) fn stored(&self, value: ValueId, shape: &[usize]) -> Result<(Type, Vec<usize>)> {
        Ok(match self.narrow(value) {
            Some((kind, _)) => (Type::U8, vec![count(shape).div_ceil(8 / kind.bits)]),
            None => (self.type_of(value)?, shape.to_vec()),
        })
    }
}

impl Node {
    pub(crate) fn input(&self, index: usize) -> Option<ValueId> {
        *self.inputs.get(index)?
    }

    pub(crate) fn output(&self, index: usize) -> Option<ValueId> {
        *self.outputs.get(index)?
    }

    /// An attribute, if it is given.
    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        let found = self.attributes.iter().find(|(key, _)| key == name);
        found.map(|(_, value)| value)
    }

    pub(crate) fn ints(&self, name: &str) -> Option<&[i64]> {
        match self.attribute(name)? {
            Attribute::Ints(values) => Some(values),
            _ => None,
        }
    }

    pub(crate) fn floats(&self, name: &str) -> Option<&[f32]> {
        match self.attribute(name)? {
            Attribute::Floats(values) => Some(values),
            _ => None,
        }
    }

    /// An attribute that is one integer.
    pub fn int(&self, name: &str, default: i64) -> i64 {
        *self.ints(name).and_then(<[_]>::first).unwrap_or(&default)
    }

    pub(crate) fn flag(&self, name: &str) -> bool {
        self.int(name, 0) != 0
    }

    pub(crate) fn float(&self, name: &str, default: f32) -> f32 {
        *self.floats(name).and_then(<[_]>::first).unwrap_or(&default)
    }

    /// An attribute that is text.
    pub fn text<'a>(&'a self, name: &str, default: &'a str) -> &'a str {
        match self.attribute(name) {
            Some(Attribute::Text(text)) => text,
            _ => default,
        }
    }
}
