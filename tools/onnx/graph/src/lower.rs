// SPDX-License-Identifier: MIT

//! Walks a graph's nodes to make a program: once for those that read only constants, and for the
//! rest once for each set of input shapes.

use std::collections::HashMap;

use crate::builder::{Builder, Key, Services};
use crate::error::{ensure, fail};
use crate::fuse::{fuse, Fused};
use crate::narrow::narrow;
use crate::overflow::{Alarm, Watch};
use crate::program::Program;
use crate::runtime::Runtime;
use crate::series::Lowered;
use crate::tensor::{count, extents, Storage, Tensor};
use crate::widen::widen;
use crate::{ops, Argument, Buffer, Device, Error, Graph, Kind, Placement, Result, Weight};

/// Constants of up to this many bytes may be shapes, so lowering keeps a copy.
const SMALL: usize = 4096;
/// A weight of this many bytes is worth a buffer of its own, which can be freed once it is packed.
const LARGE: usize = 64 << 10;
const WORD: usize = size_of::<u64>();

/// Inputs whose values lowering read, such as a shape or axes, with the bytes that it read.
pub type Assumed = Vec<(usize, Vec<u8>)>;

/// A graph whose constants are on the device.
pub struct Network<D: Device> {
    pub graph: Graph,
    nodes: Vec<Fused>,
    /// For each value, its tensor if no input has a say in it.
    constants: Vec<Option<Tensor>>,
    reports: Reports<D>,
    /// Only on a chip that wants `f16`.
    watch: Option<Watch<D>>,
}

/// Words that the device sets when an index is out of range.
struct Reports<D: Device> {
    buffer: D::Buffer,
    /// The node that each word in use belongs to.
    nodes: Vec<usize>,
}

impl<D: Device> Reports<D> {
    /// The first node that has met a bad index since the last call.
    fn take(&self) -> Result<Option<usize>> {
        if self.nodes.is_empty() {
            return Ok(None);
        }
        let mut words = vec![0; self.nodes.len() * WORD];
        self.buffer.read(0, &mut words)?;
        let Some(byte) = words.iter().position(|&byte| byte != 0) else {
            return Ok(None);
        };
        words.fill(0);
        self.buffer.write(0, &words)?;
        Ok(Some(self.nodes[byte / WORD]))
    }
}

/// Serves one lowering.
struct Context<'a, D: Device> {
    runtime: &'a mut Runtime<D>,
    reports: &'a mut Reports<D>,
    /// `None` if only their shapes are known.
    inputs: Option<&'a [Argument<D>]>,
    input_sizes: Vec<usize>,
    assumed: Assumed,
}

impl<D: Device> Services for Context<'_, D> {
    fn read_input(&mut self, index: usize, size: usize) -> Result<Vec<u8>> {
        let known = |(other, bytes): &&(usize, Vec<u8>)| *other == index && bytes.len() == size;
        if let Some((_, bytes)) = self.assumed.iter().find(known) {
            return Ok(bytes.clone());
        }
        let Some(inputs) = self.inputs else {
            fail!("the inputs are not known yet");
        };
        let bytes = inputs[index].read(size)?;
        self.assumed.push((index, bytes.clone()));
        Ok(bytes)
    }

    fn evaluate(&mut self, mut program: Program, size: usize) -> Result<Vec<u8>> {
        ensure!(
            size == 0 || self.inputs.is_some(),
            "the inputs are not known yet"
        );
        for &index in &program.inputs {
            self.read_input(index, self.input_sizes[index])?;
        }
        let output = Argument::new(&*self.runtime.device, &[size], size)?;
        let tables = self.runtime.tables(&mut program)?;
        let arguments = [
            self.inputs.unwrap_or_default(),
            std::slice::from_ref(&output),
        ];
        let bindings = self
            .runtime
            .bindings(&program, tables.as_ref(), arguments)?;
        if !program.is_empty() {
            let recorded = self.runtime.record(&program, &bindings)?;
            self.runtime.run(&recorded)?;
        }
        output.read(size)
    }

    fn reserve(&mut self, size: usize) -> Result<u64> {
        self.runtime.reserve(size)
    }

    fn holds_unpacked(&self, address: u64) -> bool {
        self.runtime.unpacked.contains_key(&address)
    }

    fn free_unpacked(&mut self, address: u64) {
        self.runtime.unpacked.remove(&address);
    }

    fn kept(&mut self) -> &mut HashMap<Key, Tensor> {
        &mut self.runtime.kept
    }

    fn index_report(&mut self, node: usize) -> u64 {
        let nodes = &mut self.reports.nodes;
        let word = nodes
            .iter()
            .position(|&other| other == node)
            .unwrap_or_else(|| {
                nodes.push(node);
                nodes.len() - 1
            });
        self.reports.buffer.address() + (word * WORD) as u64
    }
}

impl<D: Device> Network<D> {
    pub fn new(
        runtime: &mut Runtime<D>,
        mut graph: Graph,
        weights: &[Weight<'_>],
        alarm: Alarm,
    ) -> Result<Self> {
        let mut constants = upload(runtime, &graph, weights)?;
        let device = &*runtime.device;
        let (nodes, watch) = if device.restrictions().f16 {
            let nodes = narrow(&mut graph);
            constants.resize(graph.values.len(), None);
            let watch = Watch::new(device, &graph, &nodes, &constants, alarm)?;
            (nodes, Some(watch))
        } else {
            widen(&mut graph);
            (fuse(&graph, &constants), None)
        };
        let reports = Reports {
            buffer: device.allocate((nodes.len() + 1) * WORD, Placement::Shared)?,
            nodes: Vec::new(),
        };
        let mut network = Self {
            graph,
            nodes,
            constants,
            reports,
            watch,
        };
        network.compute_constants(runtime)?;
        Ok(network)
    }

    /// Runs the nodes that read only constants, such as those that dequantize weights.
    fn compute_constants(&mut self, runtime: &mut Runtime<D>) -> Result<()> {
        let mut context = Context {
            runtime,
            reports: &mut self.reports,
            inputs: Some(&[]),
            input_sizes: Vec::new(),
            assumed: Vec::new(),
        };
        for (index, fused) in self.nodes.iter().enumerate() {
            if fused.reads().any(|value| self.constants[value].is_none()) {
                continue;
            }
            let mut builder = Builder::new(&mut context);
            builder.node = index;
            let name = |error| at_node(&self.graph, fused, error);
            ops::lower(&mut builder, &self.graph, fused, &mut self.constants).map_err(name)?;
            for &value in fused.node.outputs.iter().flatten() {
                let computed = self.constants[value].iter_mut();
                for x in computed.filter(|x| matches!(x.storage, Storage::Slot(_))) {
                    *x = builder.resident(x)?;
                }
            }
            let program = builder.program();
            context.evaluate(program, 0).map_err(name)?;
        }
        self.check_indices()
    }

    /// Lowers the graph for inputs of `shapes`. Without `inputs` it fails if it needs their values.
    pub fn lower(
        &mut self,
        runtime: &mut Runtime<D>,
        shapes: Vec<Vec<usize>>,
        inputs: Option<&[Argument<D>]>,
    ) -> Result<(Lowered, Assumed)> {
        let (graph, watch) = (&self.graph, &self.watch);
        let stored =
            (graph.inputs.iter().zip(&shapes)).map(|(&value, shape)| graph.stored(value, shape));
        let stored = stored.collect::<Result<Vec<_>>>()?;
        let mut context = Context {
            runtime,
            reports: &mut self.reports,
            inputs,
            input_sizes: (stored
                .iter()
                .map(|(ty, shape)| count(shape).saturating_mul(ty.size())))
            .collect(),
            assumed: Vec::new(),
        };
        let mut builder = Builder::new(&mut context);
        let mut tensors = self.constants.clone();
        let begin = |watch| Ok((watch, Watch::begin(watch, &mut builder)?));
        let watched: Option<(_, _)> = watch.as_ref().map(begin).transpose()?;
        let measure = |b: &mut Builder, value, x: &Option<Tensor>| match (&watched, x) {
            (Some((watch, words)), Some(x)) => watch.measure(b, words, value, x),
            _ => Ok(()),
        };
        for (index, (&value, (ty, shape))) in graph.inputs.iter().zip(&stored).enumerate() {
            tensors[value] = Some(builder.input(index, *ty, shape)?);
            measure(&mut builder, value, &tensors[value])?;
        }
        for (index, fused) in self.nodes.iter().enumerate() {
            if fused.reads().all(|value| self.constants[value].is_some()) {
                continue;
            }
            builder.node = index;
            ops::lower(&mut builder, graph, fused, &mut tensors)
                .map_err(|error| at_node(graph, fused, error))?;
            for &value in fused.node.outputs.iter().flatten() {
                tensors[value].iter().for_each(|x| builder.trace.note(x));
                measure(&mut builder, value, &tensors[value])?;
            }
        }
        let mut output_shapes = Vec::new();
        for (index, &value) in graph.outputs.iter().enumerate() {
            let Some(tensor) = &tensors[value] else {
                fail!("nothing computes the output {:?}", graph.values[value].name);
            };
            let tensor = builder.cast(tensor, graph.type_of(value)?)?;
            builder.output(index, &tensor)?;
            output_shapes.push(tensor.shape);
        }
        if let Some((_, words)) = &watched {
            builder.output(graph.outputs.len(), words)?;
        }
        let lowered = Lowered {
            input_shapes: shapes,
            output_shapes,
            program: builder.program(),
            trace: builder.trace,
        };
        Ok((lowered, context.assumed))
    }

    /// The output that a program has besides the graph's, if any.
    pub fn hidden_output(&self) -> Option<Argument<D>> {
        self.watch.as_ref().map(Watch::output)
    }

    /// Raises the alarm if a node has overflowed in the run that has just ended.
    pub fn check_overflow(&self) -> Result<()> {
        (self.watch.iter()).try_for_each(|watch| watch.check(&self.graph, &self.nodes))
    }

    /// Fails if a node has met a bad index since the last call.
    pub fn check_indices(&self) -> Result<()> {
        match self.reports.take()? {
            Some(index) => {
                let fused = &self.nodes[index];
                Err(at_node(
                    &self.graph,
                    fused,
                    Error::new(ops::bad_index(&fused.node)),
                ))
            }
            None => Ok(()),
        }
    }

    /// The error of a failed job, with the name of its node if that is known.
    pub fn explain(&self, error: Error) -> Error {
        match error.kind {
            Kind::Node(index) if index < self.nodes.len() => {
                at_node(&self.graph, &self.nodes[index], error)
            }
            _ => error,
        }
    }
}

fn at_node(graph: &Graph, fused: &Fused, error: Error) -> Error {
    let (operator, name) = (&fused.node.operator, graph.label(&fused.node));
    Error::new(format!("{operator} {name:?}: {error}"))
}

/// Gives each value of `graph` its tensor, if it is among `weights`.
fn upload<D: Device>(
    runtime: &mut Runtime<D>,
    graph: &Graph,
    weights: &[Weight<'_>],
) -> Result<Vec<Option<Tensor>>> {
    let mut constants = vec![None; graph.values.len()];
    let mut arrays = Vec::new();
    for &Weight {
        value,
        shape,
        bytes,
    } in weights
    {
        let (ty, shape) = graph.stored(value, &extents(shape)?)?;
        let name = &graph.values[value].name;
        if count(&shape).saturating_mul(ty.size()) != bytes.len()
            || count(&shape) > i32::MAX as usize
        {
            fail!(
                "the constant {name:?} of shape {shape:?} cannot take {} bytes",
                bytes.len()
            );
        }
        if count(&shape) > 1 {
            arrays.push((value, ty, shape, bytes));
        } else {
            constants[value] = Some(Tensor::from_bytes(ty, &shape, bytes));
        }
    }
    let is_factor = ops::sole_factors(graph);
    let until_packed = |value: usize, bytes: &[u8]| is_factor[value] && bytes.len() >= LARGE;
    let blocks = arrays.iter().map(|it| (it.3, until_packed(it.0, it.3)));
    let addresses = runtime.upload(&blocks.collect::<Vec<_>>())?;
    for ((value, ty, shape, bytes), address) in arrays.into_iter().zip(addresses) {
        let copy = (bytes.len() <= SMALL).then(|| bytes.to_vec().into());
        let storage = Storage::Resident {
            address,
            size: bytes.len(),
            copy,
            until_packed: until_packed(value, bytes),
        };
        constants[value] = Some(Tensor::dense(ty, &shape, storage));
    }
    Ok(constants)
}
