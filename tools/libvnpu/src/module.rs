// SPDX-License-Identifier: MIT

//! Modules of programmable kernels, and their launches.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use vnpu_hw::launch::registers_for;
use vnpu_ptx::{Bundle, Cache, Geometry, Kernel};
use zerocopy::{Immutable, IntoBytes};

use crate::command::{Command, Launch};
use crate::mapping::PAGE;
use crate::{check, device::lock, profile, Buffer, CommandList, CpuView, Error, Result, Vm};

/// What a launch passes for one of the kernel's parameters.
#[derive(Clone, Copy, Debug)]
pub enum Argument<'a> {
    /// The address of a buffer, which the launch keeps alive.
    Buffer(&'a Buffer),
    /// The bytes of a number, a structure, or any other address.
    Bytes(&'a [u8]),
    /// This many bytes of shared memory, for a `local` pointer of OpenCL C.
    Shared(u32),
}

impl<'a> Argument<'a> {
    /// The bytes of `value`.
    pub fn value<T: IntoBytes + Immutable>(value: &'a T) -> Self {
        Self::Bytes(value.as_bytes())
    }
}

impl<'a> From<&'a Buffer> for Argument<'a> {
    fn from(buffer: &'a Buffer) -> Self {
        Self::Buffer(buffer)
    }
}

/// A bundle in a VM, with its own copy of the bundle's variables.
#[derive(Clone, Debug)]
pub struct Module(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    vm: Vm,
    bundle: Bundle,
    variables: Option<Buffer>,
    /// By the name asked for, and the registers that the block size allows.
    loaded: Mutex<HashMap<(String, u32), Arc<Loaded>>>,
}

#[derive(Debug)]
struct Loaded {
    kernel: Arc<Kernel>,
    code: Buffer,
}

/// What a recorded launch runs.
#[derive(Clone, Debug)]
pub(crate) struct Origin {
    pub module: Module,
    pub kernel: Arc<Kernel>,
}

impl From<vnpu_ptx::Error> for Error {
    fn from(error: vnpu_ptx::Error) -> Self {
        Self::Invalid(error.to_string())
    }
}

impl Vm {
    /// Makes a module of `bundle`. Each kernel is loaded when it is first launched, and compiled
    /// then if the bundle has no native code that fits the chip and the block.
    pub fn load(&self, bundle: Bundle) -> Result<Module> {
        self.device().check_process()?;
        let size = bundle.data_bytes() as usize;
        // The CPU may use a `.managed` variable at its device address, with no sync calls.
        let allocate = || self.allocate_as(size, Default::default(), CpuView::Direct);
        let variables = (size > 0).then(allocate).transpose()?;
        if let Some(buffer) = &variables {
            for symbol in bundle.symbols() {
                buffer.write(symbol.offset as usize, &symbol.initial(buffer.address()))?;
            }
        }
        Ok(Module(Arc::new(Inner {
            vm: self.clone(),
            bundle,
            variables,
            loaded: Mutex::default(),
        })))
    }
}

impl Module {
    /// Records a launch of the kernel `name`, for a queue that was made with
    /// [`kernels`](crate::QueueOptions::kernels).
    ///
    /// The list keeps alive each buffer that an argument points into.
    pub fn record(
        &self,
        name: &str,
        geometry: &Geometry,
        arguments: &[Argument<'_>],
    ) -> Result<CommandList> {
        self.record_between([&[], &[]], name, geometry, arguments)
    }

    /// Records a launch as [`Module::record`] does, in one job with short commands before and after
    /// it, such as timestamps.
    pub fn record_between(
        &self,
        around: [&[Command]; 2],
        name: &str,
        geometry: &Geometry,
        arguments: &[Argument<'_>],
    ) -> Result<CommandList> {
        let Inner { vm, variables, .. } = &*self.0;
        vm.device().check_process()?;
        let mut loaded = self.load(name, 1)?;
        if loaded.kernel.registers > registers_for(geometry.threads()) {
            loaded = self.load(name, geometry.threads())?;
        }
        let mut addresses = vec![0; arguments.len()];
        let mut passed = Vec::new();
        for (index, (argument, address)) in arguments.iter().zip(&mut addresses).enumerate() {
            passed.push(match *argument {
                Argument::Bytes(bytes) => vnpu_ptx::Argument::Bytes(bytes),
                Argument::Shared(bytes) => vnpu_ptx::Argument::Shared(bytes),
                Argument::Buffer(buffer) if vm.owns(buffer) => {
                    *address = buffer.address();
                    vnpu_ptx::Argument::Bytes(address.as_bytes())
                }
                Argument::Buffer(_) => {
                    let reason = format!("argument {index} of `{name}` is a buffer of another VM");
                    return Err(Error::Invalid(reason));
                }
            });
        }
        let (launch, bank) = loaded.kernel.launch(geometry, &passed)?;

        let local_bytes = loaded.kernel.local_bytes as usize * launch.threads() as usize;
        let launch = Launch {
            code: loaded.code.address(),
            data: variables.as_ref().map_or(0, Buffer::address),
            ..launch
        };
        addresses.push(geometry.log);
        let origin = Origin {
            module: self.clone(),
            kernel: loaded.kernel.clone(),
        };
        let list = vm.record_launch(
            launch,
            origin.clone(),
            around,
            &bank,
            local_bytes,
            addresses,
        )?;
        if let Some(script) = list.script() {
            for (index, argument) in arguments.iter().enumerate() {
                if let Argument::Shared(bytes) = *argument {
                    script.restrict(&[check::View::shared(index, bytes)]);
                }
            }
            script.launched.get_or_init(|| check::Launched {
                origin,
                bank,
                dynamic_shared_bytes: geometry.shared_bytes,
            });
        }
        Ok(list)
    }

    /// The kernel `name`, with its parameters and what it needs. This loads it.
    pub fn kernel(&self, name: &str) -> Result<Arc<Kernel>> {
        self.0.vm.device().check_process()?;
        Ok(self.load(name, 1)?.kernel.clone())
    }

    /// The bundle that the module was made of.
    pub fn bundle(&self) -> &Bundle {
        &self.0.bundle
    }

    /// The buffer that holds all the module's variables, if it has any.
    pub fn variables(&self) -> Option<&Buffer> {
        self.0.variables.as_ref()
    }

    /// The buffer that holds a `__device__` or `__constant__` variable, and its offset there.
    pub fn variable(&self, name: &str) -> Result<(&Buffer, usize)> {
        let symbol = self
            .0
            .bundle
            .symbols()
            .iter()
            .find(|symbol| symbol.name == name);
        let found = self
            .0
            .variables
            .as_ref()
            .zip(symbol.map(|symbol| symbol.offset as usize));
        found.ok_or_else(|| Error::Invalid(format!("the module has no variable `{name}`")))
    }

    /// Makes the caller's pages at `memory` the storage of the variable `name`, for kernels and
    /// commands. The variable must be aligned to 4 KiB, and so must `memory`.
    ///
    /// # Safety
    ///
    /// As for [`Vm::pin`], for the variable's size.
    pub unsafe fn share_variable(&self, name: &str, memory: *mut u8) -> Result<()> {
        let ((variables, offset), vm) = (self.variable(name)?, &self.0.vm);
        let symbol = self.bundle().symbols().iter().find(|it| it.name == name);
        let size = symbol.map_or(0, |symbol| symbol.bytes as usize);
        // SAFETY: The caller vouches for the pages.
        let pages = unsafe { vm.pin(memory, size, false) }?;
        // The mapping keeps the pages pinned, until the variables' whole range is unbound.
        let address = variables.address() + offset as u64;
        vm.space
            .map(
                pages.handle(),
                address,
                size.next_multiple_of(PAGE) as u64,
                0,
            )
            .map(drop)
    }

    fn load(&self, name: &str, threads: u32) -> Result<Arc<Loaded>> {
        let key = (name.to_owned(), registers_for(threads));
        if let Some(loaded) = lock(&self.0.loaded).get(&key) {
            return Ok(loaded.clone());
        }
        // Compiling can take a while, so other kernels launch meanwhile. Of two that race, the
        // first to finish is kept.
        let (bundle, cache) = (&self.0.bundle, Cache::from_environment());
        let kernel = match check::is_on() {
            true => bundle.kernel_for_checking(name, threads, &cache),
            false => bundle.kernel(name, threads, &cache),
        }?;
        let code = self.0.vm.buffer_from(&kernel.image())?;
        profile::name_kernel(code.address(), kernel.plain_name());
        let loaded = Arc::new(Loaded {
            kernel: kernel.into(),
            code,
        });
        Ok(lock(&self.0.loaded).entry(key).or_insert(loaded).clone())
    }
}
