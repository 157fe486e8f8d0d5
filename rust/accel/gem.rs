// SPDX-License-Identifier: GPL-2.0

//! GEM objects whose backing the driver manages itself.
//!
//! An object has two kinds of driver data: what never changes, which it dereferences to, and what
//! its reservation lock protects, which only a [`Locked`] reaches.
//!
//! [`Object`] and [`Locked`] have further methods in the submodules and in [`gpuvm`]. Each of those
//! files wraps one C interface, and keeps the `unsafe` code for it together.
//!
//! C header: `include/drm/drm_gem.h`
//!
//! # Examples
//!
//! Buffers in system memory, which get their pages on first use. `D` stands for the driver's own
//! type.
//!
//! ```
//! use accel::{
//!     cgroup::Cgroup,
//!     dma::DmaBuf,
//!     drm, gem,
//!     gem::{Locked, Shmem, View},
//!     gpuvm,
//! };
//! use core::marker::PhantomData;
//! use kernel::sync::Arc;
//!
//! struct Buffer<D>(PhantomData<D>);
//!
//! impl<D: drm::Driver<Object = Self>> gem::DriverObject for Buffer<D> {
//!     type Driver = D;
//!     type Vm = gpuvm::Unused<Self>;
//!     type Reserved = Option<Arc<Shmem>>;
//!     type FaultGuard = ();
//!
//!     fn fault(buffer: Locked<'_, Self>, _index: usize) -> Result<(View, ())> {
//!         Ok((Self::export(buffer)?.into(), ()))
//!     }
//!
//!     fn export(mut buffer: Locked<'_, Self>) -> Result<Arc<Shmem>> {
//!         let pages = buffer.clone().map_or_else(|| buffer.hold_pages(), Ok)?;
//!         Ok(buffer.insert(pages).clone())
//!     }
//!
//!     fn import(_: &drm::Device<D>, _: &DmaBuf) -> Result<(Self, Self::Reserved)> {
//!         Err(EOPNOTSUPP)
//!     }
//! }
//!
//! fn create<D: drm::Driver<Object = Buffer<D>>>(file: &drm::File<D>, size: usize) -> Result<u32> {
//!     let config = gem::Config {
//!         size,
//!         shmem: Some(Cgroup::current()),
//!         private_to: None,
//!     };
//!     gem::Object::new(file.device(), config, Buffer(PhantomData), None)?.create_handle(file)
//! }
//! ```

mod lru;
mod mmap;
mod prime;
mod shmem;

pub use self::{
    lru::{Lru, Reclaim},
    mmap::{Frames, View},
    shmem::Shmem,
};
pub(crate) use prime::import_callback;

use crate::{bindings, cgroup::Cgroup, dma::DmaBuf, drm, gpuvm};
use core::{
    cell::UnsafeCell,
    ops::{Deref, DerefMut},
    ptr::{self, NonNull},
};
use kernel::{
    error::{from_result, to_result},
    page::PAGE_SIZE,
    prelude::*,
    sync::{
        aref::{ARef, AlwaysRefCounted},
        Arc, SetOnce,
    },
    types::{NotThreadSafe, Opaque},
};

/// A driver's data in each of its GEM objects.
pub trait DriverObject: Sized + Send + Sync + 'static {
    /// The driver whose objects these are.
    type Driver: drm::Driver<Object = Self>;
    /// The address spaces that these objects are bound in.
    type Vm: gpuvm::DriverVm<Object = Self>;
    /// The data that the reservation lock protects.
    type Reserved: Send;
    /// What [`DriverObject::fault`] wants kept until its [`View`] is in the process's page tables,
    /// such as a reference that keeps the device awake.
    type FaultGuard;

    /// Runs before a file gets a handle to an object, whichever way, and may refuse it.
    fn open(_file: &drm::File<Self::Driver>) -> Result {
        Ok(())
    }

    /// Runs when a file loses a handle that [`DriverObject::open`] allowed.
    fn close(_file: &drm::File<Self::Driver>) {}

    /// Runs when the current process maps an object, and may refuse that.
    fn check_mmap(_object: &Object<Self>) -> Result {
        Ok(())
    }

    /// Handles a CPU fault at page `index` of an object, by saying where that page is. An error
    /// raises `SIGBUS`.
    fn fault(object: Locked<'_, Self>, index: usize) -> Result<(View, Self::FaultGuard)>;

    /// Returns the pages to export as a dma-buf. The object must keep using these for all its life.
    fn export(object: Locked<'_, Self>) -> Result<Arc<Shmem>>;

    /// Makes the data for an object that stands for another device's buffer.
    fn import(dev: &drm::Device<Self::Driver>, buf: &DmaBuf) -> Result<(Self, Self::Reserved)>;
}

/// A reference on a GEM object of any type.
///
/// # Invariants
///
/// We own the reference, and the object's device outlives it.
pub(crate) struct AnyObject(*mut bindings::drm_gem_object);

impl AnyObject {
    /// # Safety
    ///
    /// The caller hands over a reference, and upholds the rest of the type invariant.
    pub(crate) unsafe fn adopt(raw: *mut bindings::drm_gem_object) -> Self {
        Self(raw)
    }

    /// # Safety
    ///
    /// `raw` is alive, and its device outlives the result.
    pub(crate) unsafe fn get(raw: *mut bindings::drm_gem_object) -> Self {
        // SAFETY: As the caller promises.
        unsafe { bindings::drm_gem_object_get(raw) };
        Self(raw)
    }

    pub(crate) fn as_raw(&self) -> *mut bindings::drm_gem_object {
        self.0
    }
}

impl Drop for AnyObject {
    fn drop(&mut self) {
        // SAFETY: By the type invariant.
        unsafe { bindings::drm_gem_object_put(self.0) }
    }
}

/// What keeps an object's reservation alive.
enum Reservation {
    Own,
    Vm { _object: AnyObject },
    Imported { _buf: ARef<DmaBuf> },
}

/// Everything in an object that its reservation lock protects.
struct Reserved<T: DriverObject> {
    driver: T::Reserved,
    cpu: mmap::Inserted,
    /// Keeps the list that `raw.lru` points to alive.
    lru: Option<Arc<Lru<T>>>,
}

/// A GEM object.
///
/// # Invariants
///
/// - `raw` is initialised, lives in a `KBox<Self>`, and its reference count owns that box.
/// - Every GEM object of a `Device<T::Driver>` that has a handle or an mmap offset, is on an LRU
///   or is bound in a VM is an `Object<T>`.
/// - `reserved` is only touched through a [`Locked`], or once the count has reached zero.
#[repr(C)]
pub struct Object<T: DriverObject> {
    raw: Opaque<bindings::drm_gem_object>,
    data: T,
    reserved: UnsafeCell<Reserved<T>>,
    /// The pages that dma-bufs of the object show, once it has been exported.
    exported: SetOnce<Arc<Shmem>>,
    /// The cgroup that the shmem pages are charged to. It is `None` exactly if the object has no
    /// shmem file, and so no mmap offset.
    payer: Option<Cgroup>,
    _reservation: Reservation,
    /// Last, because dropping the other fields may use the device.
    dev: ARef<drm::Device<T::Driver>>,
}

// SAFETY: A GEM object may be freed on any thread, and all of its data is `Send`.
unsafe impl<T: DriverObject> Send for Object<T> {}
// SAFETY: `reserved` is behind a lock, the C object has its own locks, and the rest is `Sync`.
unsafe impl<T: DriverObject> Sync for Object<T> {}

// SAFETY: By the type invariant the C reference count keeps the object alive.
unsafe impl<T: DriverObject> AlwaysRefCounted for Object<T> {
    fn inc_ref(&self) {
        // SAFETY: The shared reference shows that the count is not zero.
        unsafe { bindings::drm_gem_object_get(self.as_raw()) }
    }

    unsafe fn dec_ref(object: NonNull<Self>) {
        // SAFETY: The caller gives up a reference, and `raw` is the first field.
        unsafe { bindings::drm_gem_object_put(object.cast().as_ptr()) }
    }
}

/// How to make an [`Object`].
pub struct Config<'a, T: DriverObject> {
    /// The size in bytes: a whole number of pages, and not zero.
    pub size: usize,
    /// Gives the object a shmem file, whose pages are charged to this cgroup. Only such an object
    /// can be mapped by the CPU.
    pub shmem: Option<Cgroup>,
    /// The VM whose reservation the object shares, which makes it private to that VM.
    pub private_to: Option<&'a gpuvm::Vm<T::Vm>>,
}

impl<T: DriverObject> Object<T> {
    const FUNCS: bindings::drm_gem_object_funcs = bindings::drm_gem_object_funcs {
        free: Some(Self::free_callback),
        open: Some(Self::open_callback),
        close: Some(Self::close_callback),
        export: Some(prime::export_callback::<T>),
        get_sg_table: Some(prime::sg_table_callback::<T>),
        vmap: Some(prime::vmap_callback::<T>),
        vunmap: Some(prime::vunmap_callback),
        mmap: Some(mmap::mmap_callback::<T>),
        vm_ops: &Self::VM_OPS,
        ..pin_init::zeroed()
    };

    /// Makes an object. It has no pages until the driver asks for them.
    pub fn new(
        dev: &drm::Device<T::Driver>,
        config: Config<'_, T>,
        data: T,
        reserved: T::Reserved,
    ) -> Result<ARef<Self>> {
        let (resv, reservation) = match config.private_to {
            None => (ptr::null_mut(), Reservation::Own),
            Some(vm) if ptr::eq(vm.device(), dev) => {
                let _object = vm.resv_object();
                (vm.resv(), Reservation::Vm { _object })
            }
            Some(_) => return Err(EINVAL),
        };
        // SAFETY: `resv` is null, or belongs to the object that `reservation` holds.
        unsafe { Self::create(dev, config, resv, reservation, (data, reserved)) }
    }

    /// # Safety
    ///
    /// `resv` is null, or is valid for as long as `reservation` exists.
    unsafe fn create(
        dev: &drm::Device<T::Driver>,
        config: Config<'_, T>,
        resv: *mut bindings::dma_resv,
        reservation: Reservation,
        (data, driver): (T, T::Reserved),
    ) -> Result<ARef<Self>> {
        if config.size == 0 || config.size % PAGE_SIZE != 0 {
            return Err(EINVAL);
        }
        let has_shmem = config.shmem.is_some();
        let object = Self {
            raw: Opaque::zeroed(),
            data,
            reserved: UnsafeCell::new(Reserved {
                driver,
                cpu: mmap::Inserted::default(),
                lru: None,
            }),
            exported: SetOnce::new(),
            payer: config.shmem,
            _reservation: reservation,
            dev: dev.into(),
        };
        let object = NonNull::from(KBox::leak(KBox::new(object, GFP_KERNEL_ACCOUNT)?));
        let raw: *mut bindings::drm_gem_object = object.cast().as_ptr();

        // SAFETY: `raw` is zeroed, ours alone and will not move; the size is whole pages. Both
        // functions keep a preset `resv`, and leave a count of one even when they fail.
        let status = unsafe {
            (*raw).funcs = &Self::FUNCS;
            (*raw).resv = resv;
            if has_shmem {
                bindings::drm_gem_object_init(dev.as_raw(), raw, config.size)
            } else {
                bindings::drm_gem_private_object_init(dev.as_raw(), raw, config.size);
                0
            }
        };
        // SAFETY: The invariants hold now, and we own the one reference.
        let object = unsafe { ARef::<Self>::from_raw(object) };
        // shmem says `ENOSPC` when it has no memory for an inode.
        to_result(status).map_err(|_| ENOMEM)?;
        if has_shmem {
            // SAFETY: The object is initialised.
            to_result(unsafe { bindings::drm_gem_create_mmap_offset(raw) })?;
        }
        Ok(object)
    }

    /// # Safety
    ///
    /// `raw` is an `Object<T>` whose count has reached zero.
    unsafe extern "C" fn free_callback(raw: *mut bindings::drm_gem_object) {
        // SAFETY: Nobody else can reach the object, and its device and LRU are still held by it.
        unsafe { bindings::drm_gem_object_release(raw) };
        // SAFETY: By the type invariant the count owned this box.
        drop(unsafe { KBox::from_raw(raw.cast::<Self>()) });
    }

    /// # Safety
    ///
    /// `file` is an open file of the object's device.
    unsafe extern "C" fn open_callback(
        _raw: *mut bindings::drm_gem_object,
        file: *mut bindings::drm_file,
    ) -> c_int {
        // SAFETY: As the caller promises.
        from_result(|| T::open(unsafe { drm::File::from_raw(file) }).map(|()| 0))
    }

    /// # Safety
    ///
    /// `file` is a file of the object's device, whose `postclose` has not run.
    unsafe extern "C" fn close_callback(
        _raw: *mut bindings::drm_gem_object,
        file: *mut bindings::drm_file,
    ) {
        // SAFETY: As the caller promises.
        T::close(unsafe { drm::File::from_raw(file) });
    }

    /// # Safety
    ///
    /// `raw` is an `Object<T>` that stays alive for `'a`.
    pub(crate) unsafe fn from_raw<'a>(raw: *mut bindings::drm_gem_object) -> &'a Self {
        // SAFETY: `raw` is the first field of a `repr(C)` struct; the caller vouches for the rest.
        unsafe { &*raw.cast() }
    }

    pub(crate) fn as_raw(&self) -> *mut bindings::drm_gem_object {
        self.raw.get()
    }

    pub(crate) fn resv(&self) -> *mut bindings::dma_resv {
        // SAFETY: The field is set before the object is shared, and never changes.
        unsafe { (*self.as_raw()).resv }
    }

    /// The device that the object belongs to.
    pub fn device(&self) -> &drm::Device<T::Driver> {
        &self.dev
    }

    /// The size in bytes.
    pub fn size(&self) -> usize {
        // SAFETY: The field never changes.
        unsafe { (*self.as_raw()).size }
    }

    /// Whether the object shares the reservation of one VM.
    pub fn is_private(&self) -> bool {
        matches!(self._reservation, Reservation::Vm { .. })
    }

    /// Whether the object has ever been exported.
    pub fn is_exported(&self) -> bool {
        self.exported.as_ref().is_some()
    }

    /// Whether every fence in the reservation has signalled.
    pub fn is_idle(&self) -> bool {
        // SAFETY: The reservation lives as long as the object, and this call needs no lock.
        unsafe { bindings::dma_resv_test_signaled(self.resv(), crate::exec::BOOKKEEP) }
    }

    /// The offset at which `mmap` finds the object, if it can be mapped.
    pub fn mmap_offset(&self) -> Option<u64> {
        self.payer.as_ref()?;
        // SAFETY: The node was added in `create`, and stays until the object is freed.
        unsafe { (*self.as_raw()).vma_node.vm_node.start }.checked_mul(PAGE_SIZE as u64)
    }

    /// Gives `file` a handle to the object.
    pub fn create_handle(&self, file: &drm::File<T::Driver>) -> Result<u32> {
        // SAFETY: An open file has a valid minor, and neither pointer changes.
        if unsafe { (*(*file.as_raw()).minor).dev } != self.dev.as_raw() {
            return Err(EINVAL);
        }
        let mut handle = 0;
        // SAFETY: The file and the object are alive and belong to one device.
        to_result(unsafe {
            bindings::drm_gem_handle_create(file.as_raw(), self.as_raw(), &mut handle)
        })?;
        Ok(handle)
    }

    /// Finds the object behind one of `file`'s handles, or fails with `ENOENT`.
    pub fn lookup(file: &drm::File<T::Driver>, handle: u32) -> Result<ARef<Self>> {
        // SAFETY: The file is open.
        let raw = unsafe { bindings::drm_gem_object_lookup(file.as_raw(), handle) };
        let object = NonNull::new(raw).ok_or(ENOENT)?;
        // SAFETY: The lookup took a reference, and by the invariant this is an `Object<T>`.
        Ok(unsafe { ARef::from_raw(object.cast()) })
    }

    /// Calls `visit` for each of `file`'s handles, with whether others hold the object too.
    pub fn for_each(file: &drm::File<T::Driver>, mut visit: impl FnMut(&Self, bool)) {
        let (mut id, mut shared) = (0, false);
        loop {
            // SAFETY: The file is open, and the two outputs are valid.
            let raw = unsafe { bindings::drm_gem_next_handle(file.as_raw(), &mut id, &mut shared) };
            let Some(object) = NonNull::new(raw) else {
                return;
            };
            // SAFETY: The shim took a reference, and by the invariant this is an `Object<T>`.
            let object = unsafe { ARef::<Self>::from_raw(object.cast()) };
            visit(&object, shared);
        }
    }

    /// Takes the reservation lock, unless a signal comes first. To hold several, use
    /// [`gpuvm::Vm::lock_reservations`].
    pub fn lock(&self) -> Result<Guard<'_, T>> {
        // SAFETY: The reservation lives as long as the object.
        if unsafe { bindings::dma_resv_lock_interruptible(self.resv(), ptr::null_mut()) } != 0 {
            return Err(ERESTARTSYS);
        }
        // SAFETY: We have just taken the lock, and the guard holds it until it is dropped.
        Ok(Guard(unsafe { Locked::new(self) }))
    }
}

impl<T: DriverObject> Deref for Object<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.data
    }
}

/// An object whose reservation lock is held. It dereferences to the data under that lock.
///
/// # Invariants
///
/// This thread holds the lock for `'a`, and no other `Locked` of the object exists.
pub struct Locked<'a, T: DriverObject> {
    object: &'a Object<T>,
    _not_send: NotThreadSafe,
}

impl<'a, T: DriverObject> Locked<'a, T> {
    /// # Safety
    ///
    /// The caller upholds the type invariant.
    pub(crate) unsafe fn new(object: &'a Object<T>) -> Self {
        Self {
            object,
            _not_send: NotThreadSafe,
        }
    }

    /// The object itself.
    pub fn object(&self) -> &'a Object<T> {
        self.object
    }

    /// Makes a `Locked` to pass by value. Given a `&mut Locked`, a driver could swap in another
    /// object's, and the wrong lock would be released.
    fn reborrow(&mut self) -> Locked<'_, T> {
        // SAFETY: The lock is held, and `self` is borrowed for as long as the result lives.
        unsafe { Locked::new(self.object) }
    }

    fn reserved(&mut self) -> &mut Reserved<T> {
        // SAFETY: By the type invariant `self` is the only way to this data.
        unsafe { &mut *self.object.reserved.get() }
    }
}

impl<T: DriverObject> Deref for Locked<'_, T> {
    type Target = T::Reserved;

    fn deref(&self) -> &T::Reserved {
        // SAFETY: By the type invariant `self` is the only way to this data.
        unsafe { &(*self.object.reserved.get()).driver }
    }
}

impl<T: DriverObject> DerefMut for Locked<'_, T> {
    fn deref_mut(&mut self) -> &mut T::Reserved {
        &mut self.reserved().driver
    }
}

/// Holds one object's reservation lock until it is dropped.
pub struct Guard<'a, T: DriverObject>(Locked<'a, T>);

impl<T: DriverObject> Guard<'_, T> {
    /// The locked object.
    pub fn locked(&mut self) -> Locked<'_, T> {
        self.0.reborrow()
    }
}

impl<T: DriverObject> Drop for Guard<'_, T> {
    fn drop(&mut self) {
        // SAFETY: `Object::lock` took this lock on this thread.
        unsafe { bindings::dma_resv_unlock(self.0.object.resv()) }
    }
}
