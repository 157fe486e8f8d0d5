// SPDX-License-Identifier: MIT

//! The provider of one ONNX Runtime session: it claims nodes, and compiles them into kernels.

use std::ffi::{CStr, CString};
use std::fs::OpenOptions;
use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Once, OnceLock};

use vnpu_graph::compiled::{self, Loaded};
use vnpu_graph::{
    partition, Alarm, Device, Error, Graph, Restrictions, Result, Session, Terminated, Weight,
};

use crate::abi::{self, Handle, Status, Text};
use crate::call::{answer, array, c_string, check, get, hand_over, log, string, take_back};
use crate::context;
use crate::heap::{Client, Heap};
use crate::import::Imported;
use crate::kernel::Kernel;
use crate::options::Options;
use crate::terminate::Runs;

pub const NAME: &CStr = c"VnpuExecutionProvider";

pub extern "C" fn name(_: Handle) -> Text {
    NAME.as_ptr()
}

/// An alarm that names only the first node that it is told of. Those after it mostly follow from
/// it.
fn alarm() -> Alarm {
    let once = Once::new();
    Arc::new(move |node| {
        once.call_once(|| {
            let text = format!(
                "vnpu: in f16, {node} is the first node to turn finite inputs into an infinity or \
                 a NaN\n"
            );
            // A closed standard error is no reason to fail the run.
            let _ = std::io::stderr().write_all(text.as_bytes());
        });
    })
}

#[repr(C)]
pub struct Provider<D: Device> {
    table: abi::Provider,
    heap: Arc<Heap<D>>,
    logger: Handle,
    options: Options,
    /// The first error from before compiling. Python answers an error in making the provider by
    /// using the CPU, and so does ONNX Runtime with one in claiming nodes. So it waits here, to
    /// fail the compilation or, if there is none, each run.
    failure: OnceLock<Error>,
    /// Opened when nodes are first claimed.
    client: OnceLock<Client<D>>,
    runs: Arc<Runs>,
    alarm: Alarm,
    /// How many contexts it has saved.
    contexts: AtomicUsize,
    compatibility: OnceLock<CString>,
}

impl<D: Device> Drop for Provider<D> {
    fn drop(&mut self) {
        self.client.take();
        self.heap.session_ended();
    }
}

impl<D: Device> Provider<D> {
    /// # Safety
    ///
    /// `options` are live session options, and `logger` outlives the provider.
    pub unsafe fn create(heap: Arc<Heap<D>>, options: Handle, logger: Handle) -> Handle {
        let table = abi::Provider {
            version: abi::VERSION,
            name,
            capability: Self::capability,
            compile: Self::compile,
            release_kernels: Self::release_kernels,
            layouts_and_dynamic_options: [0; 3],
            run_started: Self::run_started,
            run_ended: Self::run_ended,
            allocators_and_streams: [0; 2],
            compatibility: Self::compatibility,
            unused: [0; 2],
        };
        // SAFETY: By the caller's promise.
        let (options, failure) = match unsafe { Options::of(options) } {
            Ok(options) => (options, OnceLock::new()),
            Err(error) => (Options::default(), error.into()),
        };
        hand_over(Self {
            table,
            heap,
            logger,
            options,
            failure,
            client: OnceLock::new(),
            runs: Arc::default(),
            alarm: alarm(),
            contexts: AtomicUsize::new(0),
            compatibility: OnceLock::new(),
        })
    }

    fn check_failure(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    /// Keeps the error of `result` for later.
    fn defer(&self, result: Result<()>) {
        if let Err(error) = result {
            self.failure.get_or_init(|| error);
        }
    }

    unsafe extern "C" fn capability(this: Handle, graph: Handle, support: Handle) -> Status {
        // SAFETY: `this` came from `create`, and the other two last for this call.
        answer(|| unsafe {
            let this = &*this.cast::<Self>();
            this.defer(this.claim(graph, support));
            Ok(())
        })
    }

    /// `graph` must be live, and `support` must be about it.
    unsafe fn claim(&self, graph: Handle, support: Handle) -> Result<()> {
        // SAFETY: By the caller's promise.
        let mut imported = unsafe { Imported::new(graph) }?;
        // A compiled node is a group by itself.
        let mut groups = Vec::new();
        for (index, node) in imported.graph.nodes.iter_mut().enumerate() {
            if !node.taken && context::is_ours(node) {
                node.taken = true;
                groups.push(vec![index]);
            }
        }
        // Nodes are claimed even with no device, so that their compilation reports that.
        let chip = self.device().map(|device| device.restrictions());
        let chip = chip.unwrap_or_else(|error| {
            self.defer(Err(error));
            Restrictions::default()
        });
        let refused = std::env::var_os("VNPU_REFUSE").unwrap_or_default();
        let partition = partition(&imported.graph, chip, &refused.to_string_lossy());
        for (index, reason) in &partition.refused {
            let node = &imported.graph.nodes[*index];
            self.defer(self.report_refusal(&node.operator, imported.graph.label(node), reason));
        }
        for (index, group) in groups.iter().chain(&partition.groups).enumerate() {
            // A compiled node needs all its inputs, even one that has become a constant since.
            let options = abi::FusionOptions {
                version: abi::VERSION,
                drop_constants: index >= groups.len(),
            };
            let nodes: Vec<_> = group.iter().map(|&index| imported.nodes[index]).collect();
            // SAFETY: The nodes belong to the graph that `support` is about.
            unsafe {
                check(abi::fuse_nodes(
                    support,
                    nodes.as_ptr(),
                    nodes.len(),
                    &options,
                ))
            }?;
        }
        Ok(())
    }

    fn report_refusal(&self, operator: &str, node: &str, reason: &str) -> Result<()> {
        let message = format!("vnpu leaves {operator} {node:?} to the CPU: {reason}");
        // SAFETY: The logger outlives the provider.
        unsafe { log(self.logger, &message) }?;
        let Some(path) = &self.options.report else {
            return Ok(());
        };
        let file = OpenOptions::new().append(true).create(true).open(path);
        file.and_then(|mut file| writeln!(file, "{operator}\t{}\t{reason}", node.escape_debug()))
            .map_err(|error| Error::new(format!("cannot write the report {path}: {error}")))
    }

    unsafe extern "C" fn compile(
        this: Handle,
        graphs: *const Handle,
        fused: *const Handle,
        count: usize,
        out: *mut Handle,
        context_nodes: *mut Handle,
    ) -> Status {
        // SAFETY: `this` came from `create`. Each array has `count` entries, and the graphs and
        // nodes last for this call.
        answer(|| unsafe {
            let this = &*this.cast::<Self>();
            this.check_failure()?;
            let runs = this.runs.clone();
            let terminated: Terminated = Arc::new(move || runs.check());
            let mut compiled = Vec::new();
            for (&graph, &fused) in array(graphs, count).iter().zip(array(fused, count)) {
                compiled.push(this.compile_one(graph, fused, &terminated)?);
            }
            for (index, (session, node)) in compiled.into_iter().enumerate() {
                let heap = this.heap.clone();
                out.add(index).write(Kernel::create(
                    heap,
                    this.logger,
                    terminated.clone(),
                    session,
                ));
                if let Some(node) = node {
                    context_nodes.add(index).write(node.hand_over());
                }
            }
            Ok(())
        })
    }

    /// The session for `graph`, and its `EPContext` node if one is wanted. `graph` and `fused`, the
    /// node that stands for it, must be live.
    unsafe fn compile_one(
        &self,
        graph: Handle,
        fused: Handle,
        terminated: &Terminated,
    ) -> Result<(Session<D>, Option<context::OwnedNode>)> {
        // SAFETY: By the caller's promise.
        let (mut imported, model, name) = unsafe {
            let mut imported = Imported::new(graph)?;
            imported.set_interface(fused)?;
            (
                imported,
                context::model_path(graph)?,
                string(get(abi::node_name, fused)?),
            )
        };
        let (device, options) = (self.device()?, &self.options);
        let finish = |graph: Graph, weights: &[Weight]| {
            let mut node = None;
            if options.saves_contexts {
                let saved = compiled::save(device.restrictions(), &graph, weights)?;
                let index = self.contexts.fetch_add(1, Ordering::Relaxed);
                let file = context::write_file(&saved, index, options, model.as_deref())?;
                let content = file.as_ref().unwrap_or(&saved);
                node = Some(context::create_node(
                    &name,
                    &graph,
                    content,
                    file.is_none(),
                )?);
            }
            let (terminated, alarm) = (terminated.clone(), self.alarm.clone());
            let session = Session::new(
                device.clone(),
                options.engines,
                terminated,
                alarm,
                graph,
                weights,
            );
            Ok((session?, node))
        };
        let graph = std::mem::take(&mut imported.graph);
        let Some(node) = graph.nodes.first().filter(|it| context::is_ours(it)) else {
            return finish(graph, &imported.constants()?);
        };
        let context = context::read(node, model.as_deref().or(options.context_path.as_deref()))?;
        let mut loaded = Loaded::new(&context, device.restrictions())?;
        context::adopt_interface(&mut loaded.graph, &graph)?;
        finish(std::mem::take(&mut loaded.graph), &loaded.weights())
    }

    unsafe extern "C" fn compatibility(this: Handle, _graph: Handle) -> Text {
        // SAFETY: `this` came from `create`.
        let this = unsafe { &*this.cast::<Self>() };
        let chip = this
            .device()
            .map(|it| it.restrictions())
            .unwrap_or_default();
        (this
            .compatibility
            .get_or_init(|| c_string(&compiled::compatibility(chip))))
        .as_ptr()
    }

    fn device(&self) -> Result<&Arc<D>> {
        if let Some(client) = self.client.get() {
            return Ok(&client.device);
        }
        let client = self.heap.client()?;
        Ok(&self.client.get_or_init(|| client).device)
    }

    unsafe extern "C" fn release_kernels(_: Handle, kernels: *const Handle, count: usize) {
        // SAFETY: The array holds `count` kernels from `compile`, each released once.
        unsafe {
            for &kernel in array(kernels, count) {
                take_back::<Kernel<D>>(kernel);
            }
        }
    }

    unsafe extern "C" fn run_started(this: Handle, options: Handle) -> Status {
        // SAFETY: `this` came from `create`. The options last for the run, and a thread that starts
        // runs calls the session's kernels only within one.
        answer(|| unsafe {
            let this = &*this.cast::<Self>();
            this.check_failure()?;
            this.runs.start(options);
            Ok(())
        })
    }

    unsafe extern "C" fn run_ended(this: Handle, _options: Handle, _sync: bool) -> Status {
        // SAFETY: `this` came from `create`.
        unsafe { &*this.cast::<Self>() }.runs.end();
        std::ptr::null_mut()
    }
}
