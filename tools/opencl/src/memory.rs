// SPDX-License-Identifier: MIT

//! Buffers and sub-buffers, and what a map of one gives.

use std::sync::{Arc, Mutex, OnceLock};

use libvnpu::check::{self, Allocation, View};
use libvnpu::{Buffer, BufferOptions, Placement};
use opencl_sys::*;

use crate::context::Context;
use crate::object::{Destructors, Kind, Ref};
use crate::{lock, require, Result};

/// The size of the largest type, to which every buffer and every map's start is aligned.
pub const ALIGNMENT: usize = 128;
/// The widest access of a kernel, which must be aligned.
const ACCESS_BYTES: usize = 16;

pub const KERNEL_ACCESS: cl_mem_flags = CL_MEM_READ_WRITE | CL_MEM_WRITE_ONLY | CL_MEM_READ_ONLY;
const HOST_ACCESS: cl_mem_flags =
    CL_MEM_HOST_WRITE_ONLY | CL_MEM_HOST_READ_ONLY | CL_MEM_HOST_NO_ACCESS;
const HOST_POINTER: cl_mem_flags =
    CL_MEM_USE_HOST_PTR | CL_MEM_ALLOC_HOST_PTR | CL_MEM_COPY_HOST_PTR;

pub struct Memory {
    storage: Arc<Storage>,
    /// After the storage, since the program may free its own memory in one.
    pub destructors: Destructors,
    pub parent: Option<Ref<Memory>>,
    pub context: Ref<Context>,
    pub flags: cl_mem_flags,
    pub properties: Vec<cl_mem_properties>,
    /// Where it starts in its parent.
    pub origin: usize,
    pub size: usize,
    pub maps: Mutex<Vec<Map>>,
}

impl Kind for Memory {
    const INVALID: cl_int = CL_INVALID_MEM_OBJECT;
}

/// The bytes of a buffer and of all its sub-buffers.
struct Storage {
    /// Tells the checker of the first buffer, and of its end.
    _allocation: Option<Allocation>,
    /// The same memory in each member's VM. With none, the devices use `given` itself.
    buffers: Vec<Buffer>,
    /// The program's memory, for `CL_MEM_USE_HOST_PTR`.
    given: Option<usize>,
    /// Where maps are if the CPU's view of `buffers` is not coherent, and nothing was given.
    shadow: OnceLock<Shadow>,
    size: usize,
}

/// Memory that only the program and transfers touch.
struct Shadow {
    start: usize,
    _memory: Vec<u8>,
}

/// A part of a buffer that the program has mapped.
#[derive(Clone, Copy)]
pub struct Map {
    pub address: usize,
    pub offset: usize,
    pub size: usize,
    pub flags: cl_map_flags,
    /// Whether it is a copy, to and from which the contents must be moved.
    pub is_copy: bool,
}

fn at_most_one(flags: cl_mem_flags, among: cl_mem_flags) -> bool {
    (flags & among).count_ones() <= 1
}

fn check_flags(flags: cl_mem_flags, allowed: cl_mem_flags) -> Result {
    let is_valid = flags & !(KERNEL_ACCESS | HOST_ACCESS | allowed) == 0
        && at_most_one(flags, KERNEL_ACCESS)
        && at_most_one(flags, HOST_ACCESS)
        && (flags & CL_MEM_USE_HOST_PTR == 0 || at_most_one(flags, HOST_POINTER));
    require(is_valid, CL_INVALID_VALUE)
}

fn allocate(context: &Context, size: usize, placement: Placement) -> libvnpu::Result<Vec<Buffer>> {
    let shareable = context.members.len() > 1;
    let first = context.members[0].vm.allocate(
        size,
        BufferOptions {
            placement,
            shareable,
        },
    )?;
    let others = context.members[1..]
        .iter()
        .map(|member| member.vm.import(first.export()?));
    [Ok(first.clone())].into_iter().chain(others).collect()
}

impl Memory {
    /// Makes a buffer.
    ///
    /// # Safety
    ///
    /// `host` is null, or points to `size` bytes that stay valid for as long as `flags` ask.
    pub unsafe fn new(
        context: Ref<Context>,
        properties: Vec<cl_mem_properties>,
        flags: cl_mem_flags,
        size: usize,
        host: *mut u8,
    ) -> Result<Self> {
        check_flags(flags, HOST_POINTER)?;
        context.check_size(size)?;
        let needs_pointer = flags & (CL_MEM_USE_HOST_PTR | CL_MEM_COPY_HOST_PTR) != 0;
        require(needs_pointer != host.is_null(), CL_INVALID_HOST_PTR)?;

        let given = (flags & CL_MEM_USE_HOST_PTR != 0).then(|| host.expose_provenance());
        let mut buffers = Vec::new();
        if !(context.has_sva() && given.is_some_and(|at| at.is_multiple_of(ACCESS_BYTES))) {
            let placement = match flags & (CL_MEM_HOST_NO_ACCESS | HOST_POINTER) {
                CL_MEM_HOST_NO_ACCESS => Placement::Local,
                _ => Placement::System,
            };
            let failed = || context.because(CL_MEM_OBJECT_ALLOCATION_FAILURE);
            buffers = allocate(&context, size, placement).map_err(failed())?;
            if needs_pointer {
                // SAFETY: The caller vouches for the pointer, which is not null.
                let contents = unsafe { std::slice::from_raw_parts(host, size) };
                buffers[0].write(0, contents).map_err(failed())?;
            }
        }
        // The checker follows the writes of only one device.
        let allocation = match needs_pointer || buffers.len() > 1 {
            true => Allocation::initialised,
            false => Allocation::uninitialised,
        };
        let storage = Storage {
            _allocation: buffers.first().map(allocation),
            buffers,
            given,
            shadow: OnceLock::new(),
            size,
        };
        Ok(Self {
            storage: Arc::new(storage),
            destructors: Destructors::default(),
            parent: None,
            context,
            flags: if flags == 0 { CL_MEM_READ_WRITE } else { flags },
            properties,
            origin: 0,
            size,
            maps: Mutex::default(),
        })
    }

    /// Makes a sub-buffer.
    pub fn part(
        parent: Ref<Self>,
        mut flags: cl_mem_flags,
        origin: usize,
        size: usize,
    ) -> Result<Self> {
        require(parent.parent.is_none(), CL_INVALID_MEM_OBJECT)?;
        check_flags(flags, 0)?;
        // It may give up rights of its parent, and has those that it says nothing of.
        for (group, all, none) in [
            (KERNEL_ACCESS, CL_MEM_READ_WRITE, 0),
            (HOST_ACCESS, 0, CL_MEM_HOST_NO_ACCESS),
        ] {
            let (own, inherited) = (flags & group, parent.flags & group);
            let is_within = [0, none, inherited].contains(&own) || [0, all].contains(&inherited);
            require(is_within, CL_INVALID_VALUE)?;
            flags |= if own == 0 { inherited } else { 0 };
        }
        require(size != 0, CL_INVALID_BUFFER_SIZE)?;
        parent.check_range(origin, size)?;
        require(
            origin.is_multiple_of(ALIGNMENT),
            CL_MISALIGNED_SUB_BUFFER_OFFSET,
        )?;
        Ok(Self {
            storage: parent.storage.clone(),
            destructors: Destructors::default(),
            context: parent.context.clone(),
            flags: flags | parent.flags & HOST_POINTER,
            properties: Vec::new(),
            origin,
            size,
            maps: Mutex::default(),
            parent: Some(parent),
        })
    }

    pub fn check_range(&self, offset: usize, size: usize) -> Result {
        let end = offset.checked_add(size);
        require(end.is_some_and(|end| end <= self.size), CL_INVALID_VALUE)
    }

    /// Checks that the host may read it, or write it, or both.
    pub fn check_host(&self, reads: bool, writes: bool) -> Result {
        let forbidden = CL_MEM_HOST_NO_ACCESS
            | if reads { CL_MEM_HOST_WRITE_ONLY } else { 0 }
            | if writes { CL_MEM_HOST_READ_ONLY } else { 0 };
        require(self.flags & forbidden == 0, CL_INVALID_OPERATION)
    }

    /// Where it is in the VM of the context's member at `place`.
    pub fn address(&self, place: usize) -> u64 {
        let buffer = self.storage.buffers.get(place).map(Buffer::address);
        buffer
            .or(self.storage.given.map(|given| given as u64))
            .unwrap_or(0)
            + self.origin as u64
    }

    /// What it lets a kernel do as this argument.
    pub fn view(&self, argument: usize) -> View {
        View {
            argument,
            size: self.size as u64,
            is_readable: self.flags & CL_MEM_WRITE_ONLY == 0,
            is_writable: self.flags & CL_MEM_READ_ONLY == 0,
        }
    }

    /// Where it is in the memory that the program gave.
    pub fn host_pointer(&self) -> Option<usize> {
        Some(self.storage.given? + self.origin)
    }

    /// The buffer through which the CPU reaches it, unless it is the program's own memory.
    pub fn buffer(&self) -> Option<&Buffer> {
        self.storage.buffers.first()
    }

    pub fn shares_storage(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.storage, &other.storage)
    }

    /// Chooses where the program gets to see `size` bytes at `offset`.
    pub fn plan_map(&self, offset: usize, size: usize, flags: cl_map_flags) -> Result<Map> {
        let is_coherent = self.context.members[0].device.properties.coherent;
        let (start, is_copy) = match (self.storage.given, self.buffer()) {
            (Some(given), buffer) => (given, buffer.is_some()),
            (None, Some(buffer)) if is_coherent => (buffer.as_ptr().expose_provenance(), false),
            _ => (self.storage.shadow()?, true),
        };
        if let Some(buffer) = self.buffer().filter(|_| flags != CL_MAP_READ) {
            check::initialise(buffer, self.origin + offset, size);
        }
        let address = start + self.origin + offset;
        Ok(Map {
            address,
            offset,
            size,
            flags,
            is_copy,
        })
    }

    /// Forgets the latest map at `address`, and returns it.
    pub fn take_map(&self, address: usize) -> Result<Map> {
        let mut maps = lock(&self.maps);
        let index = maps.iter().rposition(|map| map.address == address);
        Ok(maps.remove(index.ok_or(CL_INVALID_VALUE)?))
    }
}

impl Storage {
    fn shadow(&self) -> Result<usize> {
        if let Some(shadow) = self.shadow.get() {
            return Ok(shadow.start);
        }
        let mut memory = Vec::<u8>::new();
        memory
            .try_reserve_exact(self.size + ALIGNMENT)
            .or(Err(CL_MAP_FAILURE))?;
        let start = memory
            .as_mut_ptr()
            .expose_provenance()
            .next_multiple_of(ALIGNMENT);
        Ok(self
            .shadow
            .get_or_init(|| Shadow {
                start,
                _memory: memory,
            })
            .start)
    }
}
