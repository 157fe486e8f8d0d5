// SPDX-License-Identifier: MIT

//! The provider of one ONNX Runtime session: it claims nodes, and compiles them into kernels.

use std::ffi::CStr;
use std::fs::OpenOptions;
use std::io::Write;
use std::ptr;
use std::sync::Arc;

use vnpu_graph::{partition, Device, Error, Result, Session};

use crate::abi::{self, Handle, Status, Text};
use crate::call::{answer, array, c_string, check, hand_over, string, take_back};
use crate::heap::Heap;
use crate::import::Imported;
use crate::kernel::Kernel;

// The provider's options, as ONNX Runtime files them among the session's settings.
const ENGINES: &CStr = c"ep.vnpuexecutionprovider.engines";
const REPORT: &CStr = c"ep.vnpuexecutionprovider.report";

pub extern "C" fn name(_: Handle) -> Text {
    c"VnpuExecutionProvider".as_ptr()
}

#[repr(C)]
pub struct Provider<D: Device> {
    table: abi::Provider,
    heap: Arc<Heap<D>>,
    logger: Handle,
    /// A file that gets a line for each node left to the CPU.
    report: Option<String>,
    /// How many engines a run uses, as the user wrote it.
    engines: Option<String>,
}

impl<D: Device> Provider<D> {
    /// Nothing is opened or checked here: Python answers an error at this stage by using the CPU.
    ///
    /// # Safety
    ///
    /// `options` are live session options, and `logger` outlives the provider.
    pub unsafe fn create(heap: Arc<Heap<D>>, options: Handle, logger: Handle) -> Result<Handle> {
        let table = abi::Provider {
            version: abi::VERSION,
            name,
            capability: Self::capability,
            compile: Self::compile,
            release_kernels: Self::release_kernels,
            unused: [0; 10],
        };
        // SAFETY: By the caller's promise.
        let (report, engines) = unsafe { (setting(options, REPORT)?, setting(options, ENGINES)?) };
        Ok(hand_over(Self {
            table,
            heap,
            logger,
            report,
            engines,
        }))
    }

    unsafe extern "C" fn capability(this: Handle, graph: Handle, support: Handle) -> Status {
        answer(|| {
            // SAFETY: `this` came from `create`, and the graph lasts for this call.
            let (this, imported) = unsafe { (&*this.cast::<Self>(), Imported::new(graph)?) };
            let partition = partition(&imported.graph);
            for (index, reason) in &partition.refused {
                let node = &imported.graph.nodes[*index];
                this.report_refusal(&node.operator, imported.graph.label(node), reason)?;
            }
            let options = abi::FusionOptions {
                version: abi::VERSION,
                drop_constants: true,
            };
            for group in &partition.groups {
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
        })
    }

    fn report_refusal(&self, operator: &str, node: &str, reason: &str) -> Result<()> {
        let message = c_string(&format!(
            "vnpu leaves {operator} {node:?} to the CPU: {reason}"
        ));
        let (file, function) = (c"provider.rs".as_ptr(), c"capability".as_ptr());
        // SAFETY: The logger outlives the provider, and the strings outlive the call.
        unsafe {
            check(abi::log(
                self.logger,
                abi::LOG_INFO,
                message.as_ptr(),
                file,
                0,
                function,
            ))
        }?;
        let Some(path) = &self.report else {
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
        _context_nodes: *mut Handle,
    ) -> Status {
        // SAFETY: `this` came from `create`. Each array has `count` entries, and the graphs and
        // nodes last for this call.
        answer(|| unsafe {
            let Self { heap, engines, .. } = &*this.cast::<Self>();
            let engines = engines.as_deref().unwrap_or("1");
            let invalid =
                |_| Error::new(format!("the option engines is {engines:?}, not a number"));
            let engines = engines.parse().map_err(invalid)?;
            let device = heap.device()?;
            let mut sessions = Vec::new();
            for (&graph, &fused) in array(graphs, count).iter().zip(array(fused, count)) {
                let mut imported = Imported::new(graph)?;
                imported.set_interface(fused)?;
                let graph = std::mem::take(&mut imported.graph);
                sessions.push(Session::new(
                    device.clone(),
                    engines,
                    graph,
                    &imported.constants()?,
                )?);
            }
            for (index, session) in sessions.into_iter().enumerate() {
                out.add(index).write(Kernel::create(heap.clone(), session));
            }
            Ok(())
        })
    }

    unsafe extern "C" fn release_kernels(this: Handle, kernels: *const Handle, count: usize) {
        // SAFETY: `this` came from `create`. The array holds `count` kernels from `compile`, each
        // released once.
        unsafe {
            for &kernel in array(kernels, count) {
                take_back::<Kernel<D>>(kernel);
            }
            (*this.cast::<Self>()).heap.session_ended();
        }
    }
}

unsafe fn setting(options: Handle, key: &CStr) -> Result<Option<String>> {
    let (mut present, mut size) = (0, 0);
    // SAFETY: The options are live. The first read only reports the size, with its NUL.
    unsafe {
        check(abi::has_setting(options, key.as_ptr(), &mut present))?;
        if present == 0 {
            return Ok(None);
        }
        check(abi::setting(
            options,
            key.as_ptr(),
            ptr::null_mut(),
            &mut size,
        ))?;
        let mut text = vec![0; size];
        check(abi::setting(
            options,
            key.as_ptr(),
            text.as_mut_ptr(),
            &mut size,
        ))?;
        Ok(Some(string(text.as_ptr())))
    }
}
