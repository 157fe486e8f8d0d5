// SPDX-License-Identifier: MIT

//! Allocations, in one table for all contexts, since CUDA's addresses are unified.
//!
//! Each is a buffer of its own, so that a stray access meets an unmapped page or the checker.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use libvnpu::{check, Buffer, BufferOptions, CpuView, Placement};

use crate::context::Context;
use crate::{lock, require, Error, Result};

const PAGE: u64 = vnpu_hw::address::PAGE_SIZE;

/// By the address of their first byte.
static ALLOCATIONS: Mutex<BTreeMap<u64, Arc<Allocation>>> = Mutex::new(BTreeMap::new());

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The chip's memory. As with a GPU's, the CPU crashes if it touches this.
    Device,
    /// One of a module's variables.
    Variable,
    /// Host memory that the chip reaches at the same address.
    Pinned,
    /// The same. It never migrates.
    Managed,
    /// A `__managed__` variable, which the chip reaches at another address.
    ManagedVariable,
    /// The program's own memory, which the chip reaches at another address.
    Registered,
    /// That other address.
    Alias,
}

impl Kind {
    /// Whether the program's CPU code may use such an address.
    pub fn is_on_host(self) -> bool {
        self.is_managed() || matches!(self, Self::Pinned | Self::Registered)
    }

    pub fn is_managed(self) -> bool {
        matches!(self, Self::Managed | Self::ManagedVariable)
    }
}

pub struct Allocation {
    pub context: Arc<Context>,
    pub kind: Kind,
    /// The address that the program knows it by.
    pub start: u64,
    pub size: usize,
    /// Tells the checker of the memory, and of its end.
    _checked: Option<check::Allocation>,
    pub buffer: Buffer,
    /// Where it starts in `buffer`.
    offset: usize,
}

impl Allocation {
    /// Where the program's `address` is in the buffer.
    pub fn offset_of(&self, address: u64) -> usize {
        self.offset + (address - self.start) as usize
    }

    /// Where the chip finds the program's `address`.
    pub fn device_address(&self, address: u64) -> u64 {
        self.buffer.address() + self.offset_of(address) as u64
    }

    pub fn end(&self) -> u64 {
        self.start + self.size as u64
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if self.kind == Kind::Device {
            self.context.allocated.fetch_sub(self.size, Relaxed);
        }
    }
}

/// The allocation that holds `address`.
pub fn find(address: u64) -> Option<Arc<Allocation>> {
    let allocations = lock(&ALLOCATIONS);
    let (_, nearest) = allocations.range(..=address).next_back()?;
    (address < nearest.end()).then(|| nearest.clone())
}

/// Enters `size` bytes at `offset` in `buffer` in the table, under the address `start`.
pub fn add(
    context: &Arc<Context>,
    kind: Kind,
    start: u64,
    (buffer, offset): (Buffer, usize),
    size: usize,
) {
    let context = context.clone();
    let allocation = Allocation {
        context,
        kind,
        start,
        size,
        _checked: match kind {
            Kind::Device => Some(check::Allocation::uninitialised(&buffer)),
            Kind::Pinned | Kind::Managed => Some(check::Allocation::initialised(&buffer)),
            _ => None,
        },
        buffer,
        offset,
    };
    lock(&ALLOCATIONS).insert(start, allocation.into());
}

/// Takes out the allocation that starts at `address`, if it is of one of `kinds`.
pub fn remove(address: u64, kinds: &[Kind]) -> Option<Arc<Allocation>> {
    let mut allocations = lock(&ALLOCATIONS);
    kinds
        .contains(&allocations.get(&address)?.kind)
        .then_some(())?;
    allocations.remove(&address)
}

pub fn forget_context(context: &Context) {
    lock(&ALLOCATIONS).retain(|_, allocation| !allocation.context.is(context));
}

/// Allocates device, pinned or managed memory. Zero bytes give the address zero.
pub fn allocate(context: &Arc<Context>, kind: Kind, size: usize) -> Result<u64> {
    if size == 0 {
        return Ok(0);
    }
    let buffer = match kind {
        Kind::Device => device_buffer(context, size),
        _ => host_buffer(context, size),
    }?;
    let start = buffer.address();
    add(context, kind, start, (buffer, 0), size);
    Ok(start)
}

fn device_buffer(context: &Context, size: usize) -> Result<Buffer> {
    // The driver takes pages only when they are touched, which is too late for an error code.
    let total = context.device.memory_bytes;
    let grow = |used: usize| used.checked_add(size).filter(|&sum| sum <= total);
    let reserve = || {
        context
            .allocated
            .fetch_update(Relaxed, Relaxed, grow)
            .is_ok()
    };
    if !reserve() {
        // Streams may still hold memory that was freed in their order.
        context.streams.tidy()?;
        if !reserve() {
            let free = total - context.allocated.load(Relaxed);
            let advice = "give the guest more with --memory";
            let reason =
                format!("cannot allocate {size} bytes: the device has {free} left; {advice}");
            return Err(Error::MemoryAllocation.because(reason));
        }
    }
    let options = BufferOptions {
        placement: Placement::Local,
        ..BufferOptions::default()
    };
    let buffer = context.convert(context.vm.allocate_as(size, options, CpuView::Hidden));
    buffer.inspect_err(|_| _ = context.allocated.fetch_sub(size, Relaxed))
}

fn host_buffer(context: &Context, size: usize) -> Result<Buffer> {
    let vm = &context.vm;
    let machine = context.convert(vm.device().memory())?.system.size;
    require(size as u64 <= machine, Error::MemoryAllocation)?;
    // The process's own pages keep their contents if the device is lost. But CUDA programs expect
    // to have more of them than the usual RLIMIT_MEMLOCK allows.
    context.convert(match vm.pinned_direct(size) {
        Err(libvnpu::Error::MemoryLock { .. }) => {
            vm.allocate_as(size, BufferOptions::default(), CpuView::Direct)
        }
        pinned => pinned,
    })
}

/// Lets the chip reach `size` bytes of the program's at `start`.
///
/// # Safety
///
/// The memory stays valid until it is unregistered.
pub unsafe fn register(context: &Arc<Context>, start: u64, size: usize, read_only: bool) -> Result {
    let end = start
        .checked_add(size as u64)
        .filter(|_| start != 0 && size != 0);
    let end = end.ok_or(Error::InvalidValue)?;
    let last = lock(&ALLOCATIONS)
        .range(..end)
        .next_back()
        .map(|(_, it)| it.end());
    let is_vacant = last.is_none_or(|last| last <= start);
    require(is_vacant, Error::HostMemoryAlreadyRegistered)?;

    let offset = (start % PAGE) as usize;
    let page = std::ptr::with_exposed_provenance_mut(start as usize - offset);
    // SAFETY: The caller vouches for the range. Copies keep to it, and a kernel that strays into the
    // rest of its pages does so at the program's own request.
    let buffer = context.convert(unsafe { context.vm.pin(page, offset + size, read_only) })?;
    let alias = buffer.address() + offset as u64;
    add(
        context,
        Kind::Registered,
        start,
        (buffer.clone(), offset),
        size,
    );
    add(context, Kind::Alias, alias, (buffer, offset), size);
    Ok(())
}

pub fn unregister(start: u64) -> Result {
    let registered = remove(start, &[Kind::Registered]).ok_or(Error::HostMemoryNotRegistered)?;
    remove(registered.device_address(start), &[Kind::Alias]);
    registered.context.synchronize()
}
