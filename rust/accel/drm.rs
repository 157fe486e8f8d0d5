// SPDX-License-Identifier: GPL-2.0

//! A DRM device with an accel node. `kernel::drm` cannot register one, and does not exist where
//! DRM is a module.
//!
//! # Examples
//!
//! A driver with one ioctl, and one file each in sysfs and debugfs. [`gem`] shows how to write
//! `Buffer`.
//!
//! ```
//! use accel::drm;
//! use kernel::{device::Device, ioctl::_IOR, seq_print};
//! # use accel::{dma::DmaBuf, gem, gpuvm};
//! # use kernel::sync::Arc;
//! # struct Buffer;
//! # impl gem::DriverObject for Buffer {
//! #     type Driver = Npu;
//! #     type Vm = gpuvm::Unused<Self>;
//! #     type Reserved = ();
//! #     type FaultGuard = ();
//! #     fn fault(_: gem::Locked<'_, Self>, _: usize) -> Result<(gem::View, ())> { Err(EINVAL) }
//! #     fn export(_: gem::Locked<'_, Self>) -> Result<Arc<gem::Shmem>> { Err(EINVAL) }
//! #     fn import(_: &drm::Device<Npu>, _: &DmaBuf) -> Result<(Self, ())> { Err(EINVAL) }
//! # }
//!
//! const GET_CORES: u32 = _IOR::<u64>(b'd' as u32, 0x40);
//!
//! struct Npu {
//!     cores: u64,
//! }
//!
//! impl drm::Driver for Npu {
//!     type Module = crate::LocalModule;
//!     type File = ();
//!     type Object = Buffer;
//!
//!     const INFO: drm::Info = drm::Info {
//!         name: c"mine",
//!         description: c"My NPU",
//!         major: 1,
//!         minor: 0,
//!     };
//!     const IOCTLS: &'static [drm::ioctl::Ioctl<Self>] = accel::ioctls! {
//!         Npu;
//!         GET_CORES(u64) => get_cores,
//!     };
//!     const SYSFS: &'static [drm::sysfs::Entry<Self>] = &[drm::sysfs::Entry {
//!         name: c"cores",
//!         read: |dev| dev.cores,
//!     }];
//!     const DEBUGFS: &'static [drm::debugfs::Entry<Self>] = &[drm::debugfs::Entry {
//!         name: c"state",
//!         show: |dev, out| seq_print!(out, "cores={}\n", dev.cores),
//!         store: None,
//!     }];
//!
//!     fn open(_: &drm::Device<Self>, _client_id: u64) -> Result<Pin<KBox<()>>> {
//!         Ok(KBox::pin((), GFP_KERNEL)?)
//!     }
//! }
//!
//! fn get_cores(file: &drm::File<Npu>, cores: &mut u64) -> Result {
//!     *cores = file.device().cores;
//!     Ok(())
//! }
//!
//! /// Keep the result until the driver is unbound.
//! fn probe(parent: &Device) -> Result<drm::Registration<Npu>> {
//!     drm::Registration::new(parent, Npu { cores: 4 }, |_| Ok(()))
//! }
//! ```

pub mod debugfs;
mod file;
pub mod ioctl;
pub mod sysfs;

pub use file::File;

use crate::{bindings, gem, raw_device};
use core::{ops::Deref, ptr::NonNull};
use kernel::{
    device,
    error::{from_err_ptr, to_result},
    prelude::*,
    seq_file::SeqFile,
    sync::aref::{ARef, AlwaysRefCounted},
    types::{NotThreadSafe, Opaque},
    ModuleMetadata,
};

/// What `DRM_IOCTL_VERSION` says of a driver.
pub struct Info {
    /// The driver's name.
    pub name: &'static CStr,
    /// A line about it.
    pub description: &'static CStr,
    /// The major version. It should never change, since a uAPI must not break programs.
    pub major: i32,
    /// The minor version, which is raised when the uAPI grows.
    pub minor: i32,
}

/// An accel driver with GEM and syncobjs. The type is also the driver's data in each device.
pub trait Driver: Sized + Send + Sync + 'static {
    /// The module that an open file keeps loaded.
    type Module: ModuleMetadata;
    /// The driver's data in each open file. It is dropped after the file's GEM handles and
    /// syncobjs.
    type File: Send + Sync + 'static;
    /// The driver's data in each GEM object.
    type Object: gem::DriverObject<Driver = Self>;

    /// The driver's name and version.
    const INFO: Info;
    /// The driver's own ioctls, in the order of their numbers, from [`ioctls!`](crate::ioctls).
    const IOCTLS: &'static [ioctl::Ioctl<Self>];
    /// The driver's files in the device's debugfs folder.
    const DEBUGFS: &'static [debugfs::Entry<Self>] = &[];
    /// The driver's files in the sysfs folder of the device's parent.
    const SYSFS: &'static [sysfs::Entry<Self>] = &[];

    /// Makes the data for a file that is being opened. `client_id` is its `drm-client-id`.
    fn open(dev: &Device<Self>, client_id: u64) -> Result<Pin<KBox<Self::File>>>;

    /// Runs before each of the driver's ioctls, and may refuse it.
    fn admit(&self) -> Result {
        Ok(())
    }

    /// Runs before every ioctl, DRM's own included, and may refuse it. It holds no lock, and may be
    /// called after the device has been unplugged.
    fn intercept(&self, _command: u32) -> Result {
        Ok(())
    }

    /// Adds the driver's keys to a file's fdinfo.
    fn show_fdinfo(_file: &File<Self>, _out: &SeqFile) {}
}

/// A DRM device. It can outlive its [`Registration`] and the hardware.
///
/// # Invariants
///
/// `raw` was made by `Device::new` for this `T`, and its reference count owns the whole.
#[repr(C)]
pub struct Device<T: Driver> {
    raw: Opaque<bindings::drm_device>,
    data: T,
}

// SAFETY: The last reference to a DRM device may be dropped on any thread, and `T` is `Send`.
unsafe impl<T: Driver> Send for Device<T> {}
// SAFETY: The C object has its own locks, and `T` is `Sync`.
unsafe impl<T: Driver> Sync for Device<T> {}

// SAFETY: By the type invariant the C reference count keeps the object alive.
unsafe impl<T: Driver> AlwaysRefCounted for Device<T> {
    fn inc_ref(&self) {
        // SAFETY: The shared reference shows that the count is not zero.
        unsafe { bindings::drm_dev_get(self.as_raw()) }
    }

    unsafe fn dec_ref(dev: NonNull<Self>) {
        // SAFETY: The caller gives up a reference, and `raw` is the first field.
        unsafe { bindings::drm_dev_put(dev.cast().as_ptr()) }
    }
}

impl<T: Driver> Device<T> {
    const FOPS: bindings::file_operations = bindings::file_operations {
        owner: kernel::module::this_module::<T::Module>().as_ptr(),
        open: Some(bindings::accel_open),
        release: Some(bindings::drm_release),
        unlocked_ioctl: Some(File::<T>::ioctl_callback),
        #[cfg(CONFIG_COMPAT)]
        compat_ioctl: Some(File::<T>::compat_ioctl_callback),
        poll: Some(bindings::drm_poll),
        read: Some(bindings::drm_read),
        llseek: Some(bindings::noop_llseek),
        mmap: Some(bindings::drm_gem_mmap),
        #[cfg(CONFIG_MMU)]
        get_unmapped_area: Some(bindings::drm_gem_get_unmapped_area),
        show_fdinfo: Some(File::<T>::show_fdinfo_callback),
        fop_flags: bindings::FOP_UNSIGNED_OFFSET,
        ..pin_init::zeroed()
    };

    const VTABLE: bindings::drm_driver = bindings::drm_driver {
        open: Some(File::<T>::open_callback),
        postclose: Some(File::<T>::postclose_callback),
        release: Some(Self::release_callback),
        gem_prime_import: Some(gem::import_callback::<T::Object>),
        name: kernel::str::as_char_ptr_in_const_context(T::INFO.name).cast_mut(),
        desc: kernel::str::as_char_ptr_in_const_context(T::INFO.description).cast_mut(),
        major: T::INFO.major,
        minor: T::INFO.minor,
        driver_features: bindings::drm_driver_feature_DRIVER_COMPUTE_ACCEL
            | bindings::drm_driver_feature_DRIVER_GEM
            | bindings::drm_driver_feature_DRIVER_SYNCOBJ
            | bindings::drm_driver_feature_DRIVER_SYNCOBJ_TIMELINE,
        ioctls: ioctl::table(T::IOCTLS),
        num_ioctls: T::IOCTLS.len() as c_int,
        fops: &Self::FOPS,
        ..pin_init::zeroed()
    };

    /// Makes a device below `parent`. User space sees it once it has a [`Registration`].
    fn new(parent: &device::Device, data: T) -> Result<ARef<Self>> {
        const { assert!(align_of::<Self>() <= bindings::ARCH_KMALLOC_MINALIGN) };
        let vtable: &'static bindings::drm_driver = const { &Self::VTABLE };
        // SAFETY: The parent and the table are valid, and a `Self` starts with the C object.
        let this: *mut Self = from_err_ptr(unsafe {
            bindings::__drm_dev_alloc(raw_device(parent), vtable, size_of::<Self>(), 0)
        })?
        .cast();
        // SAFETY: `this` is a new allocation with room and alignment for a `Self`, whose C part is
        // initialised with one reference. Nobody else can drop that before `data` is in place.
        unsafe {
            (&raw mut (*this).data).write(data);
            Ok(ARef::from_raw(NonNull::new_unchecked(this)))
        }
    }

    /// # Safety
    ///
    /// `raw` belongs to a `Device<T>` whose last reference has gone.
    unsafe extern "C" fn release_callback(raw: *mut bindings::drm_device) {
        // SAFETY: Nothing can reach the data any more, and DRM frees its memory afterwards.
        unsafe { (&raw mut (*raw.cast::<Self>()).data).drop_in_place() }
    }

    /// # Safety
    ///
    /// `raw` belongs to a `Device<T>` that stays alive for `'a`.
    pub(crate) unsafe fn from_raw<'a>(raw: *mut bindings::drm_device) -> &'a Self {
        // SAFETY: `raw` is the first field, and the caller vouches for the rest.
        unsafe { &*raw.cast() }
    }

    pub(crate) fn as_raw(&self) -> *mut bindings::drm_device {
        self.raw.get()
    }

    /// The parent on the bus, such as the PCI function.
    pub fn parent(&self) -> &device::Device {
        // SAFETY: A DRM device holds a reference to its parent, which never changes.
        unsafe { device::Device::from_raw((*self.as_raw()).dev) }
    }

    /// Calls `visit` on each open file, oldest first. Meanwhile none can be opened or closed.
    pub fn for_each_file<F: FnMut(&File<T>)>(&self, mut visit: F) {
        /// # Safety
        ///
        /// `file` is an open file of a `Device<T>`, and `visit` is an `F` that nobody else uses.
        unsafe extern "C" fn call<T: Driver, F: FnMut(&File<T>)>(
            file: *mut bindings::drm_file,
            visit: *mut c_void,
        ) {
            // SAFETY: By the function's contract.
            unsafe { (*visit.cast::<F>())(File::from_raw(file)) }
        }
        let data = (&raw mut visit).cast();
        // SAFETY: The device is valid. A file is on its list only while it has the driver's data,
        // and the shim holds the list's lock.
        unsafe { bindings::drm_visit_files(self.as_raw(), data, Some(call::<T, F>)) }
    }

    /// Keeps the device from being unplugged, or fails with `ENODEV` if it has been.
    pub fn enter(&self) -> Result<Present<'_>> {
        let mut index = 0;
        // SAFETY: The device is valid.
        if !unsafe { bindings::drm_dev_enter(self.as_raw(), &mut index) } {
            return Err(ENODEV);
        }
        Ok(Present {
            index,
            _dev: core::marker::PhantomData,
            _thread: NotThreadSafe,
        })
    }

    /// Tells user space that only unbinding and binding the driver can bring the device back.
    ///
    /// `drm_dev_wedged_event()` sends from the primary node, which an accel device lacks.
    pub fn report_wedged(&self) -> Result {
        let _present = self.enter()?;
        let event = c"WEDGED=rebind".as_char_ptr().cast_mut();
        let mut environment = [event, core::ptr::null_mut()];
        // SAFETY: The accel minor and its `kdev` live as long as the device. The environment ends
        // with null, and is only read.
        to_result(unsafe {
            bindings::kobject_uevent_env(
                &raw mut (*(*(*self.as_raw()).accel).kdev).kobj,
                bindings::kobject_action_KOBJ_CHANGE,
                environment.as_mut_ptr(),
            )
        })
    }

    /// Offers `dump` in /sys/class/devcoredump, in place of the device's last one.
    pub fn report_coredump(&self, dump: VVec<u8>) -> Result {
        let _present = self.enter()?;
        if dump.is_empty() {
            return Err(EINVAL);
        }
        let (data, len, _) = dump.into_raw_parts();
        let parent = raw_device(self.parent());
        // SAFETY: The parent is valid. `data` comes from vmalloc and holds `len` bytes, and the
        // callee takes it over.
        unsafe { bindings::dev_coredump_replace(parent, data.cast(), len) };
        Ok(())
    }
}

impl<T: Driver> Deref for Device<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.data
    }
}

/// A `drm_dev_enter()` section. Unplugging the device waits until this is dropped.
///
/// # Invariants
///
/// `index` comes from a `drm_dev_enter()` of this thread.
#[must_use]
pub struct Present<'a> {
    index: c_int,
    _dev: core::marker::PhantomData<&'a ()>,
    _thread: NotThreadSafe,
}

impl Drop for Present<'_> {
    fn drop(&mut self) {
        // SAFETY: By the type invariant.
        unsafe { bindings::drm_dev_exit(self.index) }
    }
}

/// A device's accel node. Dropping it unplugs the device: files that are open get `ENODEV`.
pub struct Registration<T: Driver> {
    dev: ARef<Device<T>>,
    _sysfs: KVec<sysfs::File<T>>,
}

impl<T: Driver> Registration<T> {
    /// Makes a device that holds `data`, calls `prepare` on it, and then registers its node.
    pub fn new(
        parent: &device::Device,
        data: T,
        prepare: impl FnOnce(&Device<T>) -> Result,
    ) -> Result<Self> {
        let dev = Device::new(parent, data)?;
        // SAFETY: Nobody else has the device yet. If this fails, objects get small pages.
        unsafe { bindings::drm_gem_huge_mnt_create(dev.as_raw(), c"within_size".as_char_ptr()) };
        prepare(&dev)?;
        // Add the sysfs files first, so that a udev rule that reacts to the node finds them.
        let mut files = KVec::new();
        for entry in T::SYSFS {
            files.push(sysfs::File::new(&dev, entry)?, GFP_KERNEL)?;
        }
        // SAFETY: The device is valid, and is registered only here, right after it was made.
        to_result(unsafe { bindings::drm_dev_register(dev.as_raw(), 0) })?;
        let this = Self { dev, _sysfs: files };
        debugfs::create(&this);
        Ok(this)
    }

    /// The device.
    pub fn device(&self) -> &Device<T> {
        &self.dev
    }
}

impl<T: Driver> Drop for Registration<T> {
    fn drop(&mut self) {
        // SAFETY: The device is registered, and its parent is valid.
        unsafe {
            bindings::drm_dev_unplug(self.dev.as_raw());
            bindings::dev_coredump_forget(raw_device(self.dev.parent()));
        }
    }
}
