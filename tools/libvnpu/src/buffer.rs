// SPDX-License-Identifier: MIT

//! Memory that commands can use.
//!
//! Each buffer owns a range of the process's addresses and is bound at the same device address, so
//! it never collides with another buffer or, under SVA, with a pointer.

mod access;
mod import;

use std::collections::hash_map::Entry;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, Weak};

use rustix::io::Errno;
use zerocopy::{Immutable, IntoBytes};

use crate::device::lock;
use crate::fork::PrivateFile;
use crate::mapping::{Mapping, READ_WRITE};
use crate::vm::{Binding, Space, ONE_CLIENT};
use crate::{check, sys, Device, Error, Result, Vm};

/// A region of memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Placement {
    /// The machine's memory, which is fast for the CPU.
    #[default]
    System,
    /// The chip's own memory, for what the CPU rarely touches.
    Local,
}

/// How [`Vm::allocate`] makes a buffer.
#[derive(Clone, Copy, Debug, Default)]
pub struct BufferOptions {
    /// Where it should be. It goes in system memory while local memory has no room for it.
    pub placement: Placement,
    /// Whether it can be exported. Each such buffer adds a little to the cost of a submit.
    pub shareable: bool,
}

/// What the CPU finds at a buffer's address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CpuView {
    /// The contents, between sync calls. [`Vm::allocate`] gives this.
    Synced,
    /// The memory itself, which needs no sync calls even on a chip that is not coherent.
    Direct,
    /// Nothing: an access raises SIGSEGV, and only commands reach the contents.
    Hidden,
}

/// Memory at a fixed device address, which is unbound when the last clone is dropped.
///
/// A [`CommandList`](crate::CommandList) holds a clone of each buffer that it names.
#[derive(Clone, Debug)]
pub struct Buffer(Arc<Inner>);

/// Refers to a buffer without keeping it alive.
#[derive(Debug)]
pub(crate) struct WeakBuffer(Weak<Inner>);

impl WeakBuffer {
    pub fn upgrade(&self) -> Option<Buffer> {
        self.0.upgrade().map(Buffer)
    }
}

/// The fields drop in order: the addresses are free for reuse only after they are unbound.
#[derive(Debug)]
struct Inner {
    /// While the checker is on. It ends before another buffer can have the addresses.
    entry: Option<check::Entry>,
    binding: Binding,
    /// The range of the process that has the buffer's device address.
    range: Arc<Mapping>,
    is_read_only: bool,
    view: View,
    handle: Handle,
    size: usize,
    shareable: bool,
    /// For a foreign buffer, the dma-buf whose exporter is told of the CPU's accesses.
    dma_buf: Option<PrivateFile>,
    /// Held while the library copies, so that threads never race on the bytes.
    copying: Mutex<()>,
}

/// What the CPU finds in a buffer's range.
#[derive(Debug)]
enum View {
    /// The memory itself.
    Direct,
    /// The memory itself, which it cannot write.
    ReadOnly,
    /// A copy of this mapping of the memory, which stands for a cache that the chip does not snoop.
    Copy(Mapping),
    /// Nothing.
    Hidden,
}

/// One use of a GEM handle.
#[derive(Debug)]
struct Handle {
    device: Device,
    number: u32,
}

impl Handle {
    /// Takes the handle that `open` makes. No handle is closed meanwhile, since an import can
    /// return one that is already open.
    fn open(device: &Device, open: impl FnOnce() -> Result<u32>) -> Result<Self> {
        device.check_process()?;
        let mut handles = lock(&device.0.handles);
        let number = open()?;
        *handles.entry(number).or_default() += 1;
        let device = device.clone();
        Ok(Self { device, number })
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if self.device.is_inherited() {
            return;
        }
        if let Entry::Occupied(mut uses) = lock(&self.device.0.handles).entry(self.number) {
            *uses.get_mut() -= 1;
            if *uses.get() == 0 {
                uses.remove();
                // It fails only once the device is gone, and closing the file then frees the buffer.
                _ = drm_ffi::gem::close(self.device.as_fd(), self.number);
            }
        }
    }
}

impl Inner {
    /// Binds the whole of `handle` at `range`.
    fn bind(vm: &Vm, handle: Handle, range: Mapping, view: View, flags: u32) -> Result<Self> {
        let (address, size) = (range.start() as u64, range.size());
        Ok(Self {
            binding: Binding::new(&vm.space, handle.number, address, size as u64, flags)?,
            range: Arc::new(range),
            entry: None,
            is_read_only: flags & sys::DRM_VNPU_BIND_READ_ONLY != 0,
            view,
            handle,
            size,
            shareable: false,
            dma_buf: None,
            copying: Mutex::default(),
        })
    }
}

impl Vm {
    /// Makes a zeroed buffer of `size` bytes in system memory, private to this VM.
    pub fn buffer(&self, size: usize) -> Result<Buffer> {
        self.allocate(size, BufferOptions::default())
    }

    /// Makes a buffer as [`Vm::buffer`] does, and writes `contents` to it.
    pub fn buffer_from<T: IntoBytes + Immutable>(&self, contents: &[T]) -> Result<Buffer> {
        let buffer = self.buffer(size_of_val(contents))?;
        buffer.write(0, contents)?;
        Ok(buffer)
    }

    /// Makes a zeroed buffer of `size` bytes.
    pub fn allocate(&self, size: usize, options: BufferOptions) -> Result<Buffer> {
        self.allocate_as(size, options, CpuView::Synced)
    }

    /// Does [`Vm::allocate`], with a choice of what the CPU sees.
    pub fn allocate_as(
        &self,
        size: usize,
        options: BufferOptions,
        view: CpuView,
    ) -> Result<Buffer> {
        let device = self.device();
        let meanings = [
            ONE_CLIENT,
            (
                Errno::INVAL,
                "the size is zero, or past the limit that `vnpu info` shows",
            ),
            (
                Errno::NOSPC,
                "local memory is full, and a chip with no MMU can use no other",
            ),
        ];
        let mut create = sys::drm_vnpu_buffer_create {
            size: size as u64,
            flags: match options.placement {
                Placement::System => 0,
                Placement::Local => sys::DRM_VNPU_BUFFER_LOCAL,
            },
            vm: if options.shareable { 0 } else { self.handle() },
            ..Default::default()
        };
        let handle = Handle::open(device, || {
            create = device.call(create).map_err(|errno| {
                Error::driver(
                    format_args!("create a buffer of {size} bytes"),
                    errno,
                    &meanings,
                )
            })?;
            Ok(create.handle)
        })?;
        let memory = || Mapping::file(device.as_fd(), create.mmap_offset, size, READ_WRITE);
        let (range, view) = match view {
            CpuView::Synced => self.view_of(memory()?)?,
            CpuView::Direct => (memory()?, View::Direct),
            CpuView::Hidden => (Mapping::reserve(size)?, View::Hidden),
        };
        Ok(Buffer::new(Inner {
            size,
            shareable: options.shareable,
            ..Inner::bind(self, handle, range, view, 0)?
        }))
    }

    /// Whether `buffer` was made from this VM.
    pub fn owns(&self, buffer: &Buffer) -> bool {
        Arc::ptr_eq(&self.space, &buffer.0.binding.space)
    }

    /// What the CPU gets to see of `memory`.
    fn view_of(&self, memory: Mapping) -> Result<(Mapping, View)> {
        if self.device().properties().coherent {
            Ok((memory, View::Direct))
        } else {
            Ok((Mapping::anonymous(memory.size())?, View::Copy(memory)))
        }
    }
}

impl Buffer {
    fn new(mut inner: Inner) -> Self {
        let Binding { space, address, .. } = &inner.binding;
        let (size, range) = (inner.size, &inner.range);
        inner.entry = check::Entry::new(space, range, *address, size, inner.is_read_only);
        let inner = Arc::new(inner);
        let (binding, weak) = (&inner.binding, WeakBuffer(Arc::downgrade(&inner)));
        binding.space.register(binding, weak);
        Self(inner)
    }

    /// The device address of the first byte, which is a multiple of 4 KiB.
    pub fn address(&self) -> u64 {
        self.0.binding.address
    }

    /// The size in bytes.
    pub fn size(&self) -> usize {
        self.0.size
    }

    pub(crate) fn device(&self) -> &Device {
        &self.0.handle.device
    }

    pub(crate) fn entry(&self) -> Option<&check::Entry> {
        self.0.entry.as_ref()
    }

    pub(crate) fn space(&self) -> &Arc<Space> {
        &self.0.binding.space
    }

    pub(crate) fn handle(&self) -> u32 {
        self.0.handle.number
    }

    /// The memory of a buffer from [`Vm::allocate`], past any copy that the CPU is shown.
    pub(crate) fn memory(&self) -> *mut u8 {
        match &self.0.view {
            View::Copy(memory) => memory.start(),
            _ => self.0.range.start(),
        }
    }

    /// Where the contents are now, or `None` if they are swapped out or were never used.
    pub fn placement(&self) -> Result<Option<Placement>> {
        Ok(match self.0.handle.query()?.place {
            sys::DRM_VNPU_PLACE_SYSTEM => Some(Placement::System),
            sys::DRM_VNPU_PLACE_LOCAL => Some(Placement::Local),
            _ => None,
        })
    }

    /// The device address of `size` bytes at `offset`, if they are all in the buffer.
    pub fn address_of(&self, offset: usize, size: usize) -> Result<u64> {
        if offset
            .checked_add(size)
            .is_some_and(|end| end <= self.size())
        {
            return Ok(self.address() + offset as u64);
        }
        Err(Error::Invalid(format!(
            "{size} bytes at offset {offset} do not fit a buffer of {} bytes",
            self.size()
        )))
    }
}

impl Handle {
    fn query(&self) -> Result<sys::drm_vnpu_buffer_query> {
        self.device.check_process()?;
        let query = sys::drm_vnpu_buffer_query {
            handle: self.number,
            ..Default::default()
        };
        let answer = self.device.call(query);
        answer.map_err(|errno| Error::driver("query a buffer", errno, &[]))
    }
}
