// SPDX-License-Identifier: MIT

//! Contexts. Each opens its device anew, and has one VM.
//!
//! The first failure of its work is *sticky*: every later call that needs the context returns it.

use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use libvnpu::{Stamps, Transfers, Vm};

use crate::device::{self, Device};
use crate::event::EVENTS;
use crate::handle::{self, Handle, Table};
use crate::module::{FUNCTIONS, MODULES};
use crate::stream::{Streams, STREAMS};
use crate::{graph, lock, memory, program, Error, Result};

/// How often a wait looks whether another stream has failed. Its own work might never end then.
const WATCH: Duration = Duration::from_millis(250);

pub static SLOTS: Table<Slot> = Table::new(Error::DeviceUninitialized);

thread_local! {
    /// The top of the thread's stack of contexts. It has no destructor, so `atexit` can use it.
    pub static CURRENT: Cell<Handle> = const { Cell::new(0) };
    /// The rest of that stack.
    pub static PUSHED: RefCell<Vec<Handle>> = const { RefCell::new(Vec::new()) };
}

/// What a `CUcontext` names. A primary context keeps its handle through a reset, so the slot holds
/// a context that is made when it is first needed.
pub struct Slot {
    pub handle: Handle,
    pub ordinal: i32,
    pub is_primary: bool,
    pub flags: AtomicU32,
    /// How many times a primary context has been retained.
    pub users: AtomicU32,
    /// Whether the runtime API has used it, which counts as retaining it for good.
    pub serves_runtime: AtomicBool,
    context: Mutex<Option<Arc<Context>>>,
}

impl Slot {
    pub fn new(ordinal: i32, is_primary: bool, flags: u32) -> Arc<Self> {
        let slot = Arc::new(Self {
            handle: handle::fresh(),
            ordinal,
            is_primary,
            flags: flags.into(),
            users: 0.into(),
            serves_runtime: false.into(),
            context: Mutex::default(),
        });
        SLOTS.insert(slot.handle, slot.clone());
        slot
    }

    /// Its context, if it has one now.
    pub fn active(&self) -> Option<Arc<Context>> {
        lock(&self.context).clone()
    }

    /// Its context, unless that has failed.
    pub fn activate(&self) -> Result<Arc<Context>> {
        let mut place = lock(&self.context);
        let context = match &*place {
            Some(context) => context,
            None => place.insert(Context::new(self)?),
        };
        context.check().map(|()| context.clone())
    }

    /// Waits for the context's work unless it has failed, and destroys it with all its objects.
    pub fn reset(&self) {
        let taken = lock(&self.context).take();
        if let Some(context) = taken {
            _ = context.synchronize();
            context.poison(Error::ContextIsDestroyed);
            context.streams.close();
            STREAMS.remove_all(|stream| stream.context.is(&context));
            EVENTS.remove_all(|event| event.context.is(&context));
            FUNCTIONS.remove_all(|function| function.context.is(&context));
            MODULES.remove_all(|module| module.context.is(&context));
            graph::forget_context(&context);
            program::forget_context(&context);
            memory::forget_context(&context);
        }
    }
}

pub struct Context {
    /// The handle of its slot.
    pub handle: Handle,
    pub ordinal: i32,
    pub device: &'static Device,
    pub vm: Vm,
    pub streams: Streams,
    /// The bytes of device memory that it has allocated.
    pub allocated: AtomicUsize,
    /// The values of `cudaLimit`, which a program can set and read back.
    pub limits: [AtomicUsize; 3],
    failure: OnceLock<Error>,
    transfers: OnceLock<Transfers>,
    stamps: OnceLock<Stamps>,
}

/// What is in `cell`, which `make` fills if it is empty.
pub fn get_or_make<T>(cell: &OnceLock<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(made) => Ok(made),
        None => make().map(|made| cell.get_or_init(|| made)),
    }
}

impl Context {
    fn new(slot: &Slot) -> Result<Arc<Self>> {
        let device = device::get(slot.ordinal)?;
        let vm = device
            .node
            .open()
            .and_then(|opened| match device.is_faulting {
                true => opened.faulting_vm(),
                false => opened.vm(),
            });
        Ok(Arc::new(Self {
            handle: slot.handle,
            ordinal: slot.ordinal,
            device,
            vm: vm.map_err(|error| Error::of(&error).because(error))?,
            streams: Streams::default(),
            allocated: 0.into(),
            limits: [1 << 10, 1 << 20, 8 << 20].map(Into::into),
            failure: OnceLock::new(),
            transfers: OnceLock::new(),
            stamps: OnceLock::new(),
        }))
    }

    pub fn is(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }

    /// Returns the sticky error, if there is one.
    pub fn check(&self) -> Result {
        self.failure.get().map_or(Ok(()), |&error| Err(error))
    }

    /// Makes `error` the sticky one, unless there is one already. Returns whichever is.
    pub fn poison(&self, error: Error) -> Error {
        *self.failure.get_or_init(|| error)
    }

    /// Gives a result of libvnpu's as CUDA's. Failed work and a lost device become sticky.
    pub fn convert<T>(&self, result: libvnpu::Result<T>) -> Result<T> {
        result.map_err(|error| {
            let code = Error::of(&error);
            if !matches!(error, libvnpu::Error::Failed(_)) && !error.is_device_lost() {
                return code.because(error);
            }
            *self.failure.get_or_init(|| {
                // A failed assertion is a trap that has left a record in its stream's log.
                match self.streams.print_logs_after_failure() {
                    true => Error::Assert,
                    false => code.because(error),
                }
            })
        })
    }

    /// Waits for `event`, or until any of the context's work has failed.
    pub fn wait(&self, event: &libvnpu::Event) -> Result {
        // Work that has succeeded stays a success for other contexts, whatever became of this one.
        let patience = || self.check().map_or(Duration::ZERO, |()| WATCH);
        while !self.convert(event.wait_for(patience()))? {
            self.check()?;
            for stream in self.streams.all() {
                stream.is_idle()?;
            }
        }
        Ok(())
    }

    /// Waits for all its streams.
    pub fn synchronize(&self) -> Result {
        let streams = self.streams.all();
        streams.iter().try_for_each(|stream| stream.wait())?;
        self.streams.tidy()?;
        self.check()
    }

    /// What moves data between pageable and device memory.
    pub fn transfers(&self) -> Result<&Transfers> {
        get_or_make(&self.transfers, || self.convert(self.vm.transfers()))
    }

    pub fn stamps(&self) -> Result<&Stamps> {
        get_or_make(&self.stamps, || self.convert(self.vm.stamps()))
    }
}
