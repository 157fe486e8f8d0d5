// SPDX-License-Identifier: MIT

//! An open device, and what it tells about itself.

use std::collections::HashMap;
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::{fmt, io};

use zerocopy::{FromBytes, IntoBytes};

use crate::fork::PrivateFile;
use crate::sys::{self, Argument};
use crate::{Error, Node, Result, Vm};

/// Where a running job can be stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Preempt {
    /// Inside a command.
    Tile = sys::DRM_VNPU_PREEMPT_TILE,
    /// Between commands.
    Command = sys::DRM_VNPU_PREEMPT_COMMAND,
    /// Between jobs.
    Packet = sys::DRM_VNPU_PREEMPT_PACKET,
}

impl fmt::Display for Preempt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Tile => "tile",
            Self::Command => "command",
            Self::Packet => "packet",
        })
    }
}

/// How a chip is built.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Properties {
    /// The chip's major and minor version.
    pub version: (u16, u16),
    /// The number of compute engines.
    pub compute_engines: u32,
    /// The number of copy engines.
    pub copy_engines: u32,
    /// How many jobs an engine holds at once.
    pub engine_slots: u32,
    /// Where a running job can be stopped.
    pub preempt: Preempt,
    /// Whether no cache can hold stale data.
    pub coherent: bool,
    /// Whether an engine waits while a page fault is served.
    pub fault_stalls: bool,
    /// Whether the chip switches between user queues by itself.
    pub hw_sched: bool,
    /// Whether a runtime should compute an `f32` model in `f16`.
    pub f16: bool,
    /// Whether a runtime should give the chip only shapes that are fixed when a model is loaded.
    pub static_shapes: bool,
    /// The levels of a page table, or zero if there is no MMU.
    pub mmu_levels: u32,
    /// The width of a device address.
    pub address_bits: u32,
    /// The page sizes in bytes, ORed together.
    pub page_sizes: u64,
}

impl Properties {
    /// Whether the chip can have faulting VMs, and so SVA and user queues.
    pub fn has_faulting_vms(&self) -> bool {
        self.mmu_levels != 0 && self.preempt == Preempt::Tile
    }
}

impl From<sys::drm_vnpu_device> for Properties {
    fn from(raw: sys::drm_vnpu_device) -> Self {
        Self {
            version: ((raw.chip_version >> 16) as u16, raw.chip_version as u16),
            compute_engines: raw.compute_engines,
            copy_engines: raw.copy_engines,
            engine_slots: raw.engine_slots,
            preempt: match raw.preempt {
                sys::DRM_VNPU_PREEMPT_TILE => Preempt::Tile,
                sys::DRM_VNPU_PREEMPT_COMMAND => Preempt::Command,
                _ => Preempt::Packet,
            },
            coherent: raw.flags & sys::DRM_VNPU_DEVICE_COHERENT != 0,
            fault_stalls: raw.flags & sys::DRM_VNPU_DEVICE_FAULT_STALLS != 0,
            hw_sched: raw.flags & sys::DRM_VNPU_DEVICE_HW_SCHED != 0,
            f16: raw.flags & sys::DRM_VNPU_DEVICE_F16 != 0,
            static_shapes: raw.flags & sys::DRM_VNPU_DEVICE_STATIC_SHAPES != 0,
            mmu_levels: raw.mmu_levels,
            address_bits: raw.address_bits,
            page_sizes: raw.page_sizes,
        }
    }
}

/// One opening of a device, which the scheduler counts as one client.
///
/// Opening and querying take none of the chip's resources, and only [`Device::timestamp`] wakes it.
#[derive(Clone, Debug)]
pub struct Device(pub(crate) Arc<Opened>);

#[derive(Debug)]
pub(crate) struct Opened {
    file: PrivateFile,
    path: PathBuf,
    properties: Properties,
    /// How many buffers use each GEM handle: importing a dma-buf twice gives one handle.
    pub handles: Mutex<HashMap<u32, usize>>,
    /// Syncobjs that no [`Fence`](crate::fence::Fence) uses.
    pub spare_syncobjs: Mutex<Vec<u32>>,
    /// What `speed` measured.
    pub slowdown: OnceLock<u64>,
}

/// Locks state that is valid between any two statements, so that a panic cannot have spoiled it.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn open_node(path: &Path) -> Result<PrivateFile, String> {
    let opened = PrivateFile::new(|| File::options().read(true).write(true).open(path));
    let file = opened.map_err(|error| match error.kind() {
        io::ErrorKind::PermissionDenied => {
            "permission denied; join the group that owns it, which is usually render".into()
        }
        io::ErrorKind::NotFound => "no such file; `vnpu info` lists the devices".into(),
        _ => error.to_string(),
    })?;
    let mut name = Vec::new();
    drm_ffi::get_version(file.as_fd(), Some(&mut name), None, None)
        .map_err(|_| "it is not an accel device; `vnpu info` lists the devices")?;
    match String::from_utf8_lossy(name.as_bytes()).as_ref() {
        "vnpu" => Ok(file),
        other => Err(format!("its driver is {other:?}, not vnpu")),
    }
}

fn query<T: FromBytes + IntoBytes>(file: &PrivateFile, kind: u32) -> Result<T> {
    if !file.owner.is_current() {
        return Err(Error::Inherited);
    }
    let mut answer = T::new_zeroed();
    let mut query = sys::drm_vnpu_query {
        r#type: kind,
        size: size_of::<T>() as u32,
        pointer: answer.as_mut_bytes().as_mut_ptr() as u64,
    };
    // SAFETY: `open_node` checked the driver, which writes at most `size` bytes to `answer`.
    unsafe { sys::ioctl(file, &mut query) }
        .map_err(|e| Error::driver("query the device", e, &[]))?;
    Ok(answer)
}

impl Device {
    /// Opens the device that the variable `VNPU_DEVICE` names, or else the first.
    pub fn open_default() -> Result<Self> {
        Self::open(Node::find(None)?.path)
    }

    /// Opens a device file.
    pub fn open(path: impl Into<PathBuf>) -> Result<Self> {
        let path = path.into();
        let file = match open_node(&path) {
            Ok(file) => file,
            Err(reason) => return Err(Error::Open { path, reason }),
        };
        Ok(Self(Arc::new(Opened {
            properties: query::<sys::drm_vnpu_device>(&file, sys::DRM_VNPU_QUERY_DEVICE)?.into(),
            file,
            path,
            handles: Mutex::default(),
            spare_syncobjs: Mutex::default(),
            slowdown: OnceLock::new(),
        })))
    }

    /// The device file.
    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// How the chip is built.
    pub fn properties(&self) -> &Properties {
        &self.0.properties
    }

    /// The most that a client may ask for. An administrator can change the timeout at any time.
    pub fn limits(&self) -> Result<sys::drm_vnpu_limits> {
        query(&self.0.file, sys::DRM_VNPU_QUERY_LIMITS)
    }

    /// The regions of memory, and how full they are.
    pub fn memory(&self) -> Result<sys::drm_vnpu_memory> {
        query(&self.0.file, sys::DRM_VNPU_QUERY_MEMORY)
    }

    /// What the device has done for all its clients.
    pub fn statistics(&self) -> Result<sys::drm_vnpu_statistics> {
        query(&self.0.file, sys::DRM_VNPU_QUERY_STATISTICS)
    }

    /// The chip's clock and the CPU's.
    pub fn timestamp(&self) -> Result<sys::drm_vnpu_timestamp> {
        query(&self.0.file, sys::DRM_VNPU_QUERY_TIMESTAMP)
    }

    /// Whether the device is gone or wedged.
    pub fn is_lost(&self) -> bool {
        self.statistics().map_or(true, |now| now.wedged != 0)
    }

    /// Makes a resident VM: its buffers are present before a job starts, and its jobs have fences.
    pub fn vm(&self) -> Result<Vm> {
        Vm::new(self, 0)
    }

    /// Makes a faulting VM: its buffers are mapped when a job touches them, and its jobs have no
    /// time limit and no fences.
    pub fn faulting_vm(&self) -> Result<Vm> {
        Vm::new(self, sys::DRM_VNPU_VM_FAULTING)
    }

    /// Makes a faulting VM in which every pointer of this process is a device address.
    ///
    /// # Safety
    ///
    /// A command in this VM acts as another thread would. Each address that it uses outside a
    /// [`Buffer`](crate::Buffer) must be valid for that access until its job has ended.
    pub unsafe fn sva_vm(&self) -> Result<Vm> {
        Vm::new(self, sys::DRM_VNPU_VM_FAULTING | sys::DRM_VNPU_VM_SVA)
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Whether this is a forked child, which must neither use nor destroy its parent's objects.
    pub(crate) fn is_inherited(&self) -> bool {
        !self.0.file.owner.is_current()
    }

    /// Fails in a forked child. Call it before taking a lock or touching a mapping.
    pub(crate) fn check_process(&self) -> Result<()> {
        match self.is_inherited() {
            true => Err(Error::Inherited),
            false => Ok(()),
        }
    }

    /// Fails if the device is gone, by a query that has no room for an answer.
    pub(crate) fn check_present(&self) -> Result<()> {
        query(&self.0.file, sys::DRM_VNPU_QUERY_DEVICE)
    }

    /// Makes an ioctl whose argument holds no pointer.
    pub(crate) fn call<T: Plain>(&self, mut argument: T) -> rustix::io::Result<T> {
        // SAFETY: `open_node` checked the driver, and `T` holds no pointer. Only `sva_vm`, whose
        // caller answers for it, opens the process's memory to the chip.
        unsafe { sys::ioctl(self, &mut argument) }.map(|()| argument)
    }
}

/// An ioctl's argument that holds no pointer.
pub(crate) trait Plain: Argument {}

impl Plain for sys::drm_vnpu_buffer_create {}
impl Plain for sys::drm_vnpu_buffer_query {}
impl Plain for sys::drm_vnpu_context_create {}
impl Plain for sys::drm_vnpu_context_destroy {}
impl Plain for sys::drm_vnpu_context_query {}
impl Plain for sys::drm_vnpu_context_site {}
impl Plain for sys::drm_vnpu_user_queue_create {}
impl Plain for sys::drm_vnpu_user_queue_wake {}
impl Plain for sys::drm_vnpu_vm_create {}
impl Plain for sys::drm_vnpu_vm_destroy {}

impl AsFd for Device {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.file.as_fd()
    }
}
