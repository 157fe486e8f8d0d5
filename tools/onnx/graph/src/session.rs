// SPDX-License-Identifier: MIT

//! Runs one graph, and keeps the plans that it has made for it.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::lower::{Assumed, Network};
use crate::overflow::Alarm;
use crate::program::Bindings;
use crate::runtime::{Recorded, Runtime, Terminated};
use crate::series::{Lowered, Series};
use crate::{ops, Argument, Buffer, Device, Graph, Result, ValueId};

/// Plans that a session keeps. The one used longest ago makes way.
const PLANS: usize = 64;
/// Recordings that a plan keeps, each for other addresses of its inputs and outputs.
const RECORDINGS: usize = 4;
/// Series that a session keeps. The oldest makes way.
const SERIES: usize = 4;
/// The numbers of steps that a series is tried with.
const SERIES_STEPS: [i64; 3] = [1024, 128, 16];
/// The most working memory that a series may add for steps which may never come.
const SERIES_ROOM: usize = 64 << 20;
/// After a search for a series has failed, this many lowerings go by without another.
const SERIES_PAUSE: u64 = 16;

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
    network: Network<D>,
    /// The most recently used first.
    plans: VecDeque<Plan<D>>,
    series: VecDeque<Series>,
    /// The last input of a graph that has random nodes, which holds `runs`.
    run_number: Option<Argument<D>>,
    runs: u64,
    lowerings: u64,
    /// No series is looked for until there have been this many lowerings.
    next_search: u64,
    runtime: Runtime<D>,
}

/// What a run with certain inputs needs.
struct Plan<D: Device> {
    lowered: Lowered,
    assumed: Assumed,
    /// Whether it came from a series, and so is quickly made again.
    is_step: bool,
    tables: Option<D::Buffer>,
    recordings: VecDeque<(Bindings, Recorded<D>)>,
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
        let run_number = ops::count_runs(&mut graph).then(|| Argument::new(&*device, &[], 8));
        let mut runtime = Runtime::new(device, engines, terminated)?;
        Ok(Self {
            network: Network::new(&mut runtime, graph, weights, alarm)?,
            plans: VecDeque::new(),
            series: VecDeque::new(),
            run_number: run_number.transpose()?,
            runs: 0,
            lowerings: 0,
            next_search: 0,
            runtime,
        })
    }

    /// How many inputs a run takes.
    pub fn input_count(&self) -> usize {
        self.network.graph.inputs.len() - self.run_number.iter().len()
    }

    /// How many runs have needed the graph to be lowered.
    pub fn lowerings(&self) -> u64 {
        self.lowerings
    }

    /// Runs the graph. `output` is asked for the memory of each output, by index and shape.
    pub fn run(
        &mut self,
        mut inputs: Vec<Argument<D>>,
        mut output: impl FnMut(usize, &[usize]) -> Result<Argument<D>>,
    ) -> Result<()> {
        self.runtime.imports.start_run();
        for (buffer, offset) in self.run_number.iter().flat_map(|it| &it.memory) {
            buffer.write(*offset, &self.runs.to_le_bytes())?;
        }
        inputs.extend(self.run_number.clone());
        self.runs += 1;
        let plan = match self.find_plan(&inputs)? {
            Some(plan) => plan,
            // A bad index makes a wrong shape, so it explains a failure better than the shape does.
            None => (self.make_plan(&inputs))
                .map_err(|error| self.network.check_indices().err().unwrap_or(error))?,
        };
        self.plans.retain(|other| !other.is_step);
        self.plans.truncate(PLANS - 1);
        self.plans.push_front(plan);
        let plan = &mut self.plans[0];

        let shapes = plan.lowered.output_shapes.iter().enumerate();
        let outputs = shapes
            .map(|(index, shape)| output(index, shape))
            .chain(self.network.hidden_output().map(Ok))
            .collect::<Result<Vec<_>>>()?;
        let (program, tables) = (&plan.lowered.program, plan.tables.as_ref());
        if !program.is_empty() {
            let bindings = self
                .runtime
                .bindings(program, tables, [&inputs, &outputs])?;
            let found = plan.recordings.iter().position(|it| it.0 == bindings);
            if found.is_none() {
                plan.recordings.truncate(RECORDINGS - 1);
                let recording = self.runtime.record(program, &bindings)?;
                plan.recordings.push_front((bindings, recording));
            }
            if let Err(error) = self.runtime.run(&plan.recordings[found.unwrap_or(0)].1) {
                // What a failed run has reported must not count against the next.
                _ = self.network.check_indices();
                return Err(self.network.explain(error));
            }
        }
        // A plan that was lowered past a bad index may no longer look that index up.
        (self.network.check_indices()).inspect_err(|_| drop(self.plans.pop_front()))?;
        self.network.check_overflow()
    }

    /// Takes the plan for these inputs out of the cache.
    fn find_plan(&mut self, inputs: &[Argument<D>]) -> Result<Option<Plan<D>>> {
        'plans: for (position, plan) in self.plans.iter().enumerate() {
            if !(plan.lowered.input_shapes.iter()).eq(inputs.iter().map(|input| &input.shape)) {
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

    fn make_plan(&mut self, inputs: &[Argument<D>]) -> Result<Plan<D>> {
        let shapes: Vec<_> = inputs.iter().map(|input| input.shape.clone()).collect();
        let step = (self.series.iter()).find_map(|it| Some(it.plan(it.step_of(&shapes)?)));
        let is_step = step.is_some();
        let (mut lowered, assumed) = match step {
            Some(step) => (step?, Vec::new()),
            None => {
                self.lowerings += 1;
                let (lowered, assumed) =
                    self.network
                        .lower(&mut self.runtime, shapes, Some(inputs))?;
                self.look_for_series(&lowered);
                (lowered, assumed)
            }
        };
        Ok(Plan {
            tables: self.runtime.tables(&mut lowered.program)?,
            lowered,
            assumed,
            is_step,
            recordings: VecDeque::new(),
        })
    }

    /// Makes a series if the last run and `second` are the first two steps of one.
    fn look_for_series(&mut self, second: &Lowered) {
        // A plan from a series has no trace, so it cannot start another.
        let last_run = self
            .plans
            .front()
            .filter(|plan| !plan.is_step)
            .map(|plan| &plan.lowered);
        let Some(first) =
            last_run.filter(|it| self.lowerings >= self.next_search && second.follows(it))
        else {
            return;
        };
        let room = second.program.arena_size + SERIES_ROOM;
        // A step far ahead may well be beyond the model's limits, so an error there means nothing.
        let found = SERIES_STEPS.into_iter().find_map(|steps| {
            let shapes = first.inputs_after(second, steps);
            let (last, _) = self.network.lower(&mut self.runtime, shapes, None).ok()?;
            let fits = last.program.arena_size <= room;
            fits.then(|| Series::new(first, second, last, steps))?
        });
        match found {
            Some(series) => {
                self.series.truncate(SERIES - 1);
                self.series.push_front(series);
            }
            None => self.next_search = self.lowerings + SERIES_PAUSE,
        }
    }
}
