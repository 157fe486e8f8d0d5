// SPDX-License-Identifier: MIT

//! A context: one opening of each of its devices, with one VM.
//!
//! So a new context starts afresh, whatever became of the others.

use std::alloc::{self, Layout};
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::fmt::Display;
use std::sync::{Arc, Mutex};

use libvnpu::{check::Allocation, Vm};
use opencl_sys::*;

use crate::device::Device;
use crate::object::{self, Destructors, Handle, Kind, Ref};
use crate::quota::Quota;
use crate::{lock, require, Result};

/// The program's function that hears why something failed.
pub type Listener = Box<dyn Fn(&str) + Send + Sync>;

pub struct Context {
    /// Others name a device of the context by its place here.
    pub members: Vec<Member>,
    pub properties: Vec<cl_context_properties>,
    listener: Option<Listener>,
    /// Its SVM allocations, by address. They are plain memory, which the devices reach by SVA.
    allocations: Mutex<BTreeMap<usize, (Layout, Vec<Allocation>)>>,
    pub destructors: Destructors,
}

pub struct Member {
    pub device: Ref<Device>,
    pub vm: Vm,
    /// Keeps its queues within the kernel driver's limit on unfinished jobs.
    pub jobs: Quota,
}

/// An SVM allocation that the program has freed. The checker may keep it for a while.
struct Released {
    address: usize,
    layout: Layout,
}

impl Drop for Released {
    fn drop(&mut self) {
        let memory = std::ptr::with_exposed_provenance_mut(self.address);
        // SAFETY: It was taken out of the context's map, which holds just what was allocated and not
        // yet freed.
        unsafe { alloc::dealloc(memory, self.layout) };
    }
}

impl Kind for Context {
    const INVALID: cl_int = CL_INVALID_CONTEXT;
}

fn join(device: Ref<Device>) -> libvnpu::Result<Member> {
    let opened = device.open()?;
    let vm = match device.has_sva {
        // SAFETY: Commands use only the pointers that the program gives them, for which OpenCL has
        // it answer until they have ended.
        true => unsafe { opened.sva_vm() },
        false => opened.vm(),
    }?;
    // The margin is for long copies, which are cut into several jobs.
    let jobs = Quota::new((opened.limits()?.queued_jobs / 16).max(1) as usize);
    Ok(Member { device, vm, jobs })
}

impl Context {
    pub fn new(
        devices: Vec<Ref<Device>>,
        properties: Vec<cl_context_properties>,
        listener: Option<Listener>,
    ) -> Result<Self> {
        let mut context = Self {
            members: Vec::new(),
            properties,
            listener,
            allocations: Mutex::default(),
            destructors: Destructors::default(),
        };
        for device in devices {
            if !context.members.iter().any(|member| member.device == device) {
                let member = join(device).map_err(context.because(CL_DEVICE_NOT_AVAILABLE))?;
                context.members.push(member);
            }
        }
        Ok(context)
    }

    /// Tells the program, or else the user, the cause of a failure, which no code can.
    pub fn report(&self, cause: impl Display) {
        match &self.listener {
            Some(listener) => listener(&cause.to_string()),
            None => eprintln!("vnpu: {cause}"),
        }
    }

    /// Turns an error into `code`, and reports it.
    pub fn because<E: Display>(&self, code: cl_int) -> impl FnOnce(E) -> cl_int + '_ {
        move |cause| {
            self.report(cause);
            code
        }
    }

    /// The place among the members of the device that `handle` names.
    pub fn place_of(&self, handle: Handle) -> Result<usize> {
        let device = object::find::<Device>(handle)?;
        let place = self
            .members
            .iter()
            .position(|member| member.device == device);
        place.ok_or(CL_INVALID_DEVICE)
    }

    pub fn has_sva(&self) -> bool {
        self.members.iter().all(|member| member.device.has_sva)
    }

    /// Checks that every device can have a buffer of `size` bytes.
    pub fn check_size(&self, size: usize) -> Result {
        let fits = |member: &Member| (1..=member.device.buffer_bytes).contains(&(size as u64));
        require(self.members.iter().all(fits), CL_INVALID_BUFFER_SIZE)
    }

    pub fn allocate(&self, size: usize, alignment: usize) -> Option<*mut c_void> {
        self.check_size(size).ok().filter(|()| self.has_sva())?;
        let layout = Layout::from_size_align(size, alignment).ok()?;
        // SAFETY: `check_size` refuses a size of zero.
        let memory = Some(unsafe { alloc::alloc(layout) }).filter(|memory| !memory.is_null())?;
        let address = memory.expose_provenance();
        let vms = self.members.iter().map(|member| &member.vm);
        let checked = vms.map(|vm| Allocation::in_process(vm, address, size));
        lock(&self.allocations).insert(address, (layout, checked.collect()));
        Some(memory.cast())
    }

    /// Frees what [`Context::allocate`] gave, and ignores any other address.
    pub fn free(&self, address: usize) {
        if let Some((layout, checked)) = lock(&self.allocations).remove(&address) {
            let memory = Arc::new(Released { address, layout });
            checked
                .into_iter()
                .for_each(|it| it.release(memory.clone()));
        }
    }

    pub fn is_allocated(&self, address: usize) -> bool {
        let allocations = lock(&self.allocations);
        let nearest = allocations.range(..=address).next_back();
        nearest.is_some_and(|(start, (layout, _))| address - start < layout.size())
    }
}
