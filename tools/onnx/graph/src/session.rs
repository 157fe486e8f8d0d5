// SPDX-License-Identifier: MIT

//! Runs one graph: constants are computed once, and each set of input shapes is lowered once.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use crate::builder::{Builder, Services};
use crate::error::fail;
use crate::fuse::{fuse, Fused};
use crate::narrow::narrow;
use crate::overflow::{Alarm, Watch};
use crate::program::{Bindings, Program};
use crate::runtime::{Recorded, Runtime, Terminated};
use crate::tensor::{count, extents, Storage, Tensor};
use crate::{ops, Argument, Buffer, Device, Error, Graph, Placement, Result, ValueId};

/// Plans that a session keeps. The one used longest ago makes way.
const PLANS: usize = 64;
/// Recordings that a plan keeps, each for other addresses of its inputs and outputs.
const RECORDINGS: usize = 4;
/// Constants of up to this many bytes may be shapes, so lowering keeps a copy.
const SMALL: usize = 4096;
const WORD: usize = size_of::<u64>();

/// The contents of one of a graph's constant values.
pub struct Weight<'a> {
    /// Which value.
    pub value: ValueId,
    /// Its extents.
    pub shape: &'a [i64],
    /// Its elements, in row-major order.
    pub bytes: &'a [u8],
}

/// A graph that is ready to run on a device.
pub struct Session<D: Device> {
    graph: Graph,
    nodes: Vec<Fused>,
    /// For each value, its tensor if no input has a say in it.
    constants: Vec<Option<Tensor>>,
    /// The most recently used first.
    plans: VecDeque<Plan<D>>,
    reports: Reports<D>,
    /// Only on a chip that wants `f16`.
    watch: Option<Watch<D>>,
    runtime: Runtime<D>,
}

/// The graph, lowered for inputs of certain shapes.
struct Plan<D: Device> {
    input_shapes: Vec<Vec<usize>>,
    /// Inputs whose values lowering read, such as a shape or axes, with the bytes that it read.
    assumed: Vec<(usize, Vec<u8>)>,
    output_shapes: Vec<Vec<usize>>,
    program: Program,
    tables: Option<D::Buffer>,
    recordings: VecDeque<(Bindings, Recorded<D>)>,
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
    inputs: &'a [Argument<D>],
    input_sizes: Vec<usize>,
    assumed: Vec<(usize, Vec<u8>)>,
}

impl<D: Device> Services for Context<'_, D> {
    fn read_input(&mut self, index: usize, size: usize) -> Result<Vec<u8>> {
        let known = |(other, bytes): &&(usize, Vec<u8>)| *other == index && bytes.len() == size;
        if let Some((_, bytes)) = self.assumed.iter().find(known) {
            return Ok(bytes.clone());
        }
        let bytes = self.inputs[index].read(size)?;
        self.assumed.push((index, bytes.clone()));
        Ok(bytes)
    }

    fn evaluate(&mut self, mut program: Program, size: usize) -> Result<Vec<u8>> {
        for &index in &program.inputs {
            self.read_input(index, self.input_sizes[index])?;
        }
        let output = (size > 0).then(|| self.runtime.device.allocate(size, Placement::Shared));
        let output = Argument::<D> {
            shape: vec![size],
            memory: output.transpose()?.map(|buffer| (Arc::new(buffer), 0)),
        };
        let tables = self.runtime.tables(&mut program)?;
        let arguments = [self.inputs, std::slice::from_ref(&output)];
        let bindings = self
            .runtime
            .bindings(&program, tables.as_ref(), arguments)?;
        self.runtime.run_once(&program.bind(&bindings))?;
        output.read(size)
    }

    fn reserve(&mut self, size: usize) -> Result<u64> {
        self.runtime.reserve(size)
    }

    fn packed(&mut self) -> &mut HashMap<Vec<i64>, u64> {
        &mut self.runtime.packed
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

impl<D: Device> Session<D> {
    /// Uploads `weights`, for runs on `engines` engines. Every node of `graph` must be
    /// one that [`partition`](crate::partition) gave to the device. `alarm` is for overflows in
    /// `f16`.
    pub fn new(
        device: Arc<D>,
        engines: usize,
        terminated: Terminated,
        alarm: Alarm,
        mut graph: Graph,
        weights: &[Weight<'_>],
    ) -> Result<Self> {
        let mut runtime = Runtime::new(device, engines, terminated)?;
        let mut constants = upload(&mut runtime, &graph, weights)?;
        let (nodes, watch) = if runtime.device.restrictions().f16 {
            let nodes = narrow(&mut graph);
            constants.resize(graph.values.len(), None);
            let watch = Watch::new(&*runtime.device, &graph, &nodes, &constants, alarm)?;
            (nodes, Some(watch))
        } else {
            (fuse(&graph, &constants), None)
        };
        let buffer = runtime
            .device
            .allocate((nodes.len() + 1) * WORD, Placement::Shared)?;
        let reports = Reports {
            buffer,
            nodes: Vec::new(),
        };
        let mut session = Self {
            graph,
            nodes,
            constants,
            plans: VecDeque::new(),
            reports,
            watch,
            runtime,
        };
        session.compute_constants()?;
        Ok(session)
    }

    /// How many inputs a run takes.
    pub fn input_count(&self) -> usize {
        self.graph.inputs.len()
    }

    /// Runs the graph. `output` is asked for the memory of each output, by index and shape.
    pub fn run(
        &mut self,
        inputs: &[Argument<D>],
        mut output: impl FnMut(usize, &[usize]) -> Result<Argument<D>>,
    ) -> Result<()> {
        self.runtime.imports.start_run();
        let plan = match self.find_plan(inputs)? {
            Some(plan) => plan,
            // A bad index makes a wrong shape, so it explains a failure better than the shape does.
            None => self
                .lower(inputs)
                .map_err(|error| self.check_indices().err().unwrap_or(error))?,
        };
        self.plans.truncate(PLANS - 1);
        self.plans.push_front(plan);
        let plan = &mut self.plans[0];

        let shapes = plan.output_shapes.iter().enumerate();
        let outputs = shapes
            .map(|(index, shape)| output(index, shape))
            .chain(self.watch.iter().map(|watch| Ok(watch.output())))
            .collect::<Result<Vec<_>>>()?;
        if !plan.program.is_empty() {
            let (program, tables) = (&plan.program, plan.tables.as_ref());
            let bindings = self.runtime.bindings(program, tables, [inputs, &outputs])?;
            let found = plan
                .recordings
                .iter()
                .position(|(other, _)| *other == bindings);
            if found.is_none() {
                plan.recordings.truncate(RECORDINGS - 1);
                let recording = self.runtime.record(&plan.program, &bindings)?;
                plan.recordings.push_front((bindings, recording));
            }
            let outcome = self.runtime.run(&plan.recordings[found.unwrap_or(0)].1);
            // What a failed run has reported must not count against the next.
            outcome.inspect_err(|_| drop(self.reports.take()))?;
        }
        // A plan that was lowered past a bad index may no longer look that index up.
        self.check_indices()
            .inspect_err(|_| drop(self.plans.pop_front()))?;
        (self.watch.iter()).try_for_each(|watch| watch.check(&self.graph, &self.nodes))
    }

    fn check_indices(&self) -> Result<()> {
        match self.reports.take()? {
            Some(index) => {
                let fused = &self.nodes[index];
                Err(at_node(&self.graph, fused, ops::bad_index(&fused.node)))
            }
            None => Ok(()),
        }
    }

    /// Takes the plan for these inputs out of the cache.
    fn find_plan(&mut self, inputs: &[Argument<D>]) -> Result<Option<Plan<D>>> {
        'plans: for (position, plan) in self.plans.iter().enumerate() {
            if !plan
                .input_shapes
                .iter()
                .eq(inputs.iter().map(|input| &input.shape))
            {
                continue;
            }
            for (index, bytes) in &plan.assumed {
                if inputs[*index].read(bytes.len())? != *bytes {
                    continue 'plans;
                }
            }
            return Ok(self.plans.remove(position));
        }
        Ok(None)
    }

    fn lower(&mut self, inputs: &[Argument<D>]) -> Result<Plan<D>> {
        let Self {
            graph,
            nodes,
            constants,
            runtime,
            reports,
            watch,
            ..
        } = self;
        let types = graph
            .inputs
            .iter()
            .map(|&value| graph.type_of(value))
            .collect::<Result<Vec<_>>>()?;
        let input_sizes = inputs
            .iter()
            .zip(&types)
            .map(|(x, ty)| count(&x.shape) * ty.size())
            .collect();
        let mut context = Context {
            runtime,
            reports,
            inputs,
            input_sizes,
            assumed: Vec::new(),
        };
        let mut builder = Builder::new(&mut context);
        let mut tensors = constants.clone();
        let begin = |watch| Ok((watch, Watch::begin(watch, &mut builder)?));
        let watched: Option<(_, _)> = watch.as_ref().map(begin).transpose()?;
        let measure = |b: &mut Builder, value, x: &Option<Tensor>| match (&watched, x) {
            (Some((watch, words)), Some(x)) => watch.measure(b, words, value, x),
            _ => Ok(()),
        };
        for (index, &value) in graph.inputs.iter().enumerate() {
            tensors[value] = Some(builder.input(index, types[index], &inputs[index].shape)?);
            measure(&mut builder, value, &tensors[value])?;
        }
        for (index, fused) in nodes.iter().enumerate() {
            if fused.reads().any(|value| constants[value].is_none()) {
                builder.node = index;
                ops::lower(&mut builder, graph, fused, &mut tensors)
                    .map_err(|e| at_node(graph, fused, e))?;
                for &value in fused.node.outputs.iter().flatten() {
                    measure(&mut builder, value, &tensors[value])?;
                }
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
        let mut program = builder.program();
        Ok(Plan {
            input_shapes: inputs.iter().map(|input| input.shape.clone()).collect(),
            output_shapes,
            tables: context.runtime.tables(&mut program)?,
            program,
            assumed: context.assumed,
            recordings: VecDeque::new(),
        })
    }

    /// Runs the nodes that read only constants, such as those that dequantize weights.
    fn compute_constants(&mut self) -> Result<()> {
        let Self {
            graph,
            nodes,
            constants,
            runtime,
            reports,
            ..
        } = self;
        let mut context = Context {
            runtime,
            reports,
            inputs: &[],
            input_sizes: Vec::new(),
            assumed: Vec::new(),
        };
        for (index, fused) in nodes.iter().enumerate() {
            if fused.reads().any(|value| constants[value].is_none()) {
                continue;
            }
            let mut builder = Builder::new(&mut context);
            builder.node = index;
            ops::lower(&mut builder, graph, fused, constants)
                .map_err(|e| at_node(graph, fused, e))?;
            for &value in fused.node.outputs.iter().flatten() {
                if let Some(
                    x @ Tensor {
                        storage: Storage::Slot(_),
                        ..
                    },
                ) = &mut constants[value]
                {
                    let (address, size) = (builder.services.reserve(x.size())?, x.size());
                    let storage = Storage::Resident {
                        address,
                        size,
                        copy: None,
                    };
                    let resident = Tensor::dense(x.ty, &x.shape, storage);
                    builder.copy(&resident, x)?;
                    *x = resident;
                }
            }
            let program = builder.program();
            context.evaluate(program, 0)?;
        }
        self.check_indices()
    }
}

fn at_node(graph: &Graph, fused: &Fused, error: impl std::fmt::Display) -> Error {
    Error::new(format!(
        "{} {:?}: {error}",
        fused.node.operator,
        graph.label(&fused.node)
    ))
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
        let (ty, name) = (graph.type_of(value)?, &graph.values[value].name);
        let shape = extents(shape)?;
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
    let addresses = runtime.upload(&arrays.iter().map(|array| array.3).collect::<Vec<_>>())?;
    for ((value, ty, shape, bytes), address) in arrays.into_iter().zip(addresses) {
        let copy = (bytes.len() <= SMALL).then(|| bytes.into());
        let storage = Storage::Resident {
            address,
            size: bytes.len(),
            copy,
        };
        constants[value] = Some(Tensor::dense(ty, &shape, storage));
    }
    Ok(constants)
}
