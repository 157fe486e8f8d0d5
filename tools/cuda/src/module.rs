// SPDX-License-Identifier: MIT

//! Modules, their kernels, and launches of those.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use libvnpu::{Argument, Bundle, Engine, Geometry, Kernel};
use vnpu_hw::launch::{MAX_SHARED_BYTES, MAX_THREADS};
use vnpu_ptx::fatbin;

use crate::attribute::{MAX_BLOCK, MAX_GRID};
use crate::context::Context;
use crate::handle::{self, Handle, Table};
use crate::memory::{self, Kind};
use crate::stream::{Stream, Work};
use crate::{lock, require, Error, Result};

pub static MODULES: Table<Module> = Table::new(Error::InvalidResourceHandle);
pub static FUNCTIONS: Table<Function> = Table::new(Error::InvalidResourceHandle);

pub struct Module {
    pub context: Arc<Context>,
    pub loaded: libvnpu::Module,
    /// The kernels that have been asked for.
    functions: Mutex<HashMap<String, Arc<Function>>>,
}

pub struct Function {
    pub handle: Handle,
    pub context: Arc<Context>,
    pub kernel: Arc<Kernel>,
    module: libvnpu::Module,
    /// Whether it may print or assert. Finding that out takes a pass over its code.
    uses_log: bool,
}

/// A launch that has been checked.
#[derive(Clone)]
pub struct Launch {
    pub function: Arc<Function>,
    geometry: Geometry,
    /// Each argument, at its parameter's offset.
    arguments: Vec<u8>,
}

/// The bundle in `image`: a fat binary of `vnpu nvcc`'s, a bundle of `vnpu cc`'s, or PTX.
pub fn decode(image: &[u8]) -> Result<Bundle> {
    let image = fatbin::contents(image).unwrap_or(image);
    if Bundle::is_bundle(image) {
        return Bundle::from_bytes(image).map_err(|error| Error::InvalidKernelImage.because(error));
    }
    let foreign = "the module is neither PTX nor made by vnpu; a GPU's native code cannot run here";
    let ptx = str::from_utf8(image)
        .ok()
        .filter(|text| text.contains(".version"));
    let ptx = ptx.ok_or_else(|| Error::InvalidKernelImage.because(foreign))?;
    Bundle::from_ptx(ptx)
        .map_err(|refusal| Error::InvalidPtx.because(format_args!("PTX, {refusal}")))
}

impl Module {
    pub fn load(context: &Arc<Context>, image: &[u8]) -> Result<Self> {
        let loaded = context.convert(context.vm.load(decode(image)?))?;
        if let Some(buffer) = loaded.variables() {
            for symbol in loaded
                .bundle()
                .symbols()
                .iter()
                .filter(|symbol| symbol.bytes > 0)
            {
                let (offset, size) = (symbol.offset as usize, symbol.bytes as usize);
                let start = buffer.address() + offset as u64;
                memory::add(
                    context,
                    Kind::Variable,
                    start,
                    (buffer.clone(), offset),
                    size,
                );
            }
        }
        Ok(Self {
            context: context.clone(),
            loaded,
            functions: Mutex::default(),
        })
    }

    /// The kernel that has this name in the PTX. It is loaded now, if it has not been.
    pub fn function(&self, name: &str) -> Result<Arc<Function>> {
        let mut functions = lock(&self.functions);
        if let Some(function) = functions.get(name) {
            return Ok(function.clone());
        }
        require(
            self.loaded.bundle().names().any(|known| known == name),
            Error::SymbolNotFound,
        )?;
        let kernel = match self.loaded.kernel(name) {
            Err(libvnpu::Error::Invalid(reason)) => {
                Err(Error::InvalidPtx.because(format_args!("kernel {name}: {reason}")))
            }
            other => self.context.convert(other),
        }?;
        let function = Arc::new(Function {
            uses_log: kernel.uses_log(),
            handle: handle::fresh(),
            context: self.context.clone(),
            kernel,
            module: self.loaded.clone(),
        });
        FUNCTIONS.insert(function.handle, function.clone());
        functions.insert(name.into(), function.clone());
        Ok(function)
    }

    /// The address and the size of the variable that has this name in the PTX.
    pub fn variable(&self, name: &str) -> Option<(u64, usize)> {
        let symbol = self
            .loaded
            .bundle()
            .symbols()
            .iter()
            .find(|symbol| symbol.name == name)?;
        let address = self.loaded.variables()?.address() + u64::from(symbol.offset);
        Some((address, symbol.bytes as usize))
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        for function in lock(&self.functions).values() {
            _ = FUNCTIONS.remove(function.handle);
        }
        if let Some(buffer) = self.loaded.variables() {
            for symbol in self.loaded.bundle().symbols() {
                memory::remove(
                    buffer.address() + u64::from(symbol.offset),
                    &[Kind::Variable],
                );
            }
        }
    }
}

impl Function {
    /// The largest block that it can run in.
    pub fn max_threads(&self) -> u32 {
        self.kernel
            .max_threads
            .unwrap_or(MAX_THREADS)
            .min(MAX_THREADS)
    }

    /// The most shared memory that a launch can add to the kernel's own.
    pub fn max_dynamic_shared(&self) -> usize {
        MAX_SHARED_BYTES.saturating_sub(self.kernel.shared_bytes) as usize
    }

    /// The size of all its arguments, with the padding between them.
    pub fn argument_bytes(&self) -> usize {
        let last = self.kernel.parameters.last();
        last.map_or(0, |last| (last.offset + last.bytes) as usize)
    }
}

impl Launch {
    /// `arguments` has [`Function::argument_bytes`] bytes.
    pub fn new(
        function: Arc<Function>,
        [grid, block]: [[u32; 3]; 2],
        shared: usize,
        arguments: Vec<u8>,
    ) -> Result<Self> {
        let geometry = Geometry {
            grid,
            block,
            shared_bytes: shared as u32,
            ..Geometry::default()
        };
        let fits = |sizes: [u32; 3], most: [u32; 3]| {
            (0..3).all(|axis| (1..=most[axis]).contains(&sizes[axis]))
        };
        let (threads, most) = (geometry.threads(), function.max_threads());
        let (error, reason) =
            if !fits(grid, MAX_GRID) || !fits(block, MAX_BLOCK) || threads > MAX_THREADS {
                (
                    Error::InvalidConfiguration,
                    format!("no launch has a grid of {grid:?} and blocks of {block:?}"),
                )
            } else if threads > most {
                (
                    Error::InvalidValue,
                    format!("its blocks have at most {most} threads"),
                )
            } else if shared > function.max_dynamic_shared() {
                (
                    Error::InvalidValue,
                    format!("a block has at most {MAX_SHARED_BYTES} shared bytes"),
                )
            } else {
                return Ok(Self {
                    function,
                    geometry,
                    arguments,
                });
            };
        let name = function.kernel.plain_name();
        Err(error.because(format_args!("cannot launch `{name}`: {reason}")))
    }

    /// Fails unless all its blocks can run at once, as those of a cooperative launch must.
    pub fn check_cooperative(&self) -> Result {
        require(
            self.geometry.grid == [1; 3],
            Error::CooperativeLaunchTooLarge,
        )
    }

    pub fn work(&self, stream: &Stream) -> Result<Work> {
        let Function {
            context,
            kernel,
            module,
            ..
        } = &*self.function;
        require(context.is(&stream.context), Error::InvalidResourceHandle)?;
        let log = if self.function.uses_log {
            stream.log_address()?
        } else {
            0
        };
        let parameters = kernel.parameters.iter();
        let bytes = parameters.map(|it| &self.arguments[it.offset as usize..][..it.bytes as usize]);
        let arguments: Vec<_> = bytes.map(Argument::Bytes).collect();
        let list = module.record(
            &kernel.name,
            &Geometry {
                log,
                ..self.geometry
            },
            &arguments,
        );
        Ok(Work::Device(Engine::Compute, context.convert(list)?))
    }
}
