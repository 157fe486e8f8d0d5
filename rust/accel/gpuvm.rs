// SPDX-License-Identifier: GPL-2.0

//! Device address spaces: which GEM objects are bound where, and which of those were evicted.
//!
//! The VM uses `DRM_GPUVM_IMMEDIATE_MODE`. Its mappings change under a mutex that is never held
//! across an allocation, so they can be changed in a signalling section. Its lists of shared and
//! evicted objects are under its reservation lock.
//!
//! Each mapping and each [`Link`] holds a reference on the VM. To free a VM, unmap everything and
//! call [`Vm::collect`].
//!
//! C header: `include/drm/drm_gpuvm.h`
//!
//! # Examples
//!
//! Binding an object, and keeping all that is bound in place for a job:
//!
//! ```
//! use accel::{
//!     fence::Fence,
//!     gem::Object,
//!     gpuvm::{Change, DriverVm, Vm},
//! };
//! use core::ops::Range;
//!
//! fn bind<T: DriverVm>(vm: &Vm<T>, object: &Object<T::Object>, range: Range<u64>) -> Result {
//!     let mut locks = vm.lock_reservations([object].into_iter(), 0)?;
//!     let mut change = Change::map(range, Some(locks.link(object)?), 0, 0)?;
//!
//!     // Everything has been allocated, so this part could also run from a queue.
//!     let mut mappings = vm.lock();
//!     // Write the device's page tables here, and invalidate its TLB.
//!     let result = mappings.apply(&mut change);
//!     drop((mappings, locks, change));
//!     // Release the objects whose mappings this has replaced.
//!     vm.collect();
//!     result
//! }
//!
//! fn submit<T: DriverVm>(vm: &Vm<T>, job: &Fence) -> Result {
//!     // This calls `DriverVm::validate` for each evicted object.
//!     vm.validate()?.add_fence(job);
//!     Ok(())
//! }
//! ```

mod mappings;

pub use mappings::{Change, Guard, Mapping};

use mappings::Tree;

use crate::{
    bindings, drm,
    exec::{Exec, Single, BOOKKEEP},
    fence::Fence,
    gem::{AnyObject, DriverObject, Locked, Object},
};
use core::{
    marker::PhantomData,
    ops::{Deref, Range},
    ptr::{self, NonNull},
};
use kernel::{
    error::{from_result, to_result},
    ffi::c_int,
    new_mutex,
    prelude::*,
    sync::{
        aref::{ARef, AlwaysRefCounted},
        Mutex, MutexGuard,
    },
    types::Opaque,
};

/// A driver's data in each of its VMs.
pub trait DriverVm: Sized + Send + Sync + 'static {
    /// The objects that are bound in these VMs.
    type Object: DriverObject<Vm = Self>;
    /// The data that changes together with the mappings, such as the page tables.
    type State: Send + Unpin;

    /// Makes an evicted object usable in `vm` again.
    fn validate(vm: &Vm<Self>, object: Locked<'_, Self::Object>) -> Result;
}

/// The VMs of a driver that has none.
pub struct Unused<T>(PhantomData<T>);

impl<T: DriverObject<Vm = Self>> DriverVm for Unused<T> {
    type Object = T;
    type State = ();

    fn validate(_: &Vm<Self>, _: Locked<'_, T>) -> Result {
        Err(EINVAL)
    }
}

type Device<T> = drm::Device<<<T as DriverVm>::Object as DriverObject>::Driver>;

/// An address space.
///
/// # Invariants
///
/// - `raw` is initialised, lives in a `KBox<Self>`, and its reference count owns that box.
/// - Its tree of mappings is only touched under `state`.
/// - Every `drm_gpuvm_bo` of an `Object<T::Object>` belongs to a `Vm<T>`, and the other way round.
#[pin_data]
#[repr(C)]
pub struct Vm<T: DriverVm> {
    #[pin]
    raw: Opaque<bindings::drm_gpuvm>,
    #[pin]
    state: Mutex<Tree<T::State>>,
    #[pin]
    data: T,
}

// SAFETY: A VM may be freed on any thread, and all of its data is `Send`.
unsafe impl<T: DriverVm> Send for Vm<T> {}
// SAFETY: Each part of the C object is used under its lock, and the rest is `Sync`.
unsafe impl<T: DriverVm> Sync for Vm<T> {}

// SAFETY: By the type invariant the C reference count keeps the VM alive.
unsafe impl<T: DriverVm> AlwaysRefCounted for Vm<T> {
    fn inc_ref(&self) {
        // SAFETY: The shared reference shows that the count is not zero.
        unsafe { bindings::drm_gpuvm_get(self.as_raw()) };
    }

    unsafe fn dec_ref(vm: NonNull<Self>) {
        // SAFETY: The caller gives up a reference, and `raw` is the first field.
        unsafe { bindings::drm_gpuvm_put(vm.cast().as_ptr()) }
    }
}

impl<T: DriverVm> Vm<T> {
    const OPS: bindings::drm_gpuvm_ops = bindings::drm_gpuvm_ops {
        vm_free: Some(Self::free_callback),
        vm_bo_validate: Some(Self::validate_callback),
        sm_step_remap: Some(mappings::remap_callback),
        sm_step_unmap: Some(mappings::unmap_callback),
        ..pin_init::zeroed()
    };

    /// Makes an empty VM whose mappings may lie in `range`.
    pub fn new(
        dev: &Device<T>,
        range: Range<u64>,
        data: impl PinInit<T, Error>,
        state: T::State,
    ) -> Result<ARef<Self>> {
        let size = range.end.checked_sub(range.start).ok_or(EINVAL)?;
        // SAFETY: The device is alive.
        let resv = unsafe { bindings::drm_gpuvm_resv_object_alloc(dev.as_raw()) };
        // SAFETY: We own the new object's reference, and give it up while `dev` is borrowed.
        let resv = unsafe { AnyObject::adopt(NonNull::new(resv).ok_or(ENOMEM)?.as_ptr()) };
        let vm = try_pin_init!(Self {
            raw: Opaque::zeroed(),
            state <- new_mutex!(Tree::new(state), "gpuvm::Vm::state"),
            data <- data,
        });
        let vm = KBox::try_pin_init(vm, GFP_KERNEL_ACCOUNT)?;
        // SAFETY: The VM stays where it is until `free_callback` drops it in place.
        let vm = NonNull::from(KBox::leak(unsafe { Pin::into_inner_unchecked(vm) }));
        // SAFETY: The VM is ours alone; the name and the operations are static. This takes its own
        // references on the device and on `resv`, and leaves a count of one, which we own.
        unsafe {
            bindings::drm_gpuvm_init(
                vm.cast().as_ptr(),
                c"accel".as_char_ptr(),
                bindings::drm_gpuvm_flags_DRM_GPUVM_RESV_PROTECTED
                    | bindings::drm_gpuvm_flags_DRM_GPUVM_IMMEDIATE_MODE,
                dev.as_raw(),
                resv.as_raw(),
                range.start,
                size,
                0,
                0,
                &Self::OPS,
            );
            Ok(ARef::from_raw(vm))
        }
    }

    /// # Safety
    ///
    /// `raw` is a `Vm<T>` whose count has reached zero.
    unsafe extern "C" fn free_callback(raw: *mut bindings::drm_gpuvm) {
        // SAFETY: By the type invariant the count owned this box.
        drop(unsafe { KBox::from_raw(raw.cast::<Self>()) });
    }

    /// # Safety
    ///
    /// `link` belongs to a `Vm<T>`, and this is called from [`Vm::validate`].
    unsafe extern "C" fn validate_callback(
        link: *mut bindings::drm_gpuvm_bo,
        _exec: *mut bindings::drm_exec,
    ) -> c_int {
        from_result(|| {
            // SAFETY: The link cannot be freed while the VM's reservation is held, and it holds
            // both of these. The object shares that reservation or was locked along with it, and
            // the caller borrows the only source of a `Locked`.
            let (vm, object) = unsafe {
                let object = Object::from_raw((*link).obj);
                (&*(*link).vm.cast::<Self>(), Locked::new(object))
            };
            T::validate(vm, object)?;
            // SAFETY: The object's reservation is held.
            unsafe { bindings::drm_gpuvm_bo_evict(link, false) };
            Ok(0)
        })
    }

    fn as_raw(&self) -> *mut bindings::drm_gpuvm {
        self.raw.get()
    }

    /// The empty object that holds the VM's reservation. It must be dropped before the device.
    pub(crate) fn resv_object(&self) -> AnyObject {
        // SAFETY: `r_obj` never changes, and the VM holds a reference on it.
        unsafe { AnyObject::get((*self.as_raw()).r_obj) }
    }

    pub(crate) fn resv(&self) -> *mut bindings::dma_resv {
        // SAFETY: Neither pointer ever changes.
        unsafe { (*(*self.as_raw()).r_obj).resv }
    }

    /// The device that the VM belongs to.
    pub fn device(&self) -> &Device<T> {
        // SAFETY: The VM holds a reference on the device that `new` was given.
        unsafe { drm::Device::from_raw((*self.as_raw()).drm) }
    }

    /// Whether all the fences in the VM's reservation have signalled.
    pub fn is_idle(&self) -> bool {
        // SAFETY: The VM holds its reservation, and testing one needs no lock.
        unsafe { bindings::dma_resv_test_signaled(self.resv(), BOOKKEEP) }
    }

    /// Whether `object` may be bound here: it is this device's, and not private to another VM.
    pub fn accepts(&self, object: &Object<T::Object>) -> bool {
        ptr::eq(object.device(), self.device())
            && (!object.is_private() || object.resv() == self.resv())
    }

    /// Locks the VM's reservation and those of `objects`, with room for `fences` fences in each.
    pub fn lock_reservations<'a>(
        &self,
        objects: impl Iterator<Item = &'a Object<T::Object>> + Clone,
        fences: u32,
    ) -> Result<Reservations<'_, T>> {
        let prepare = |exec| {
            // SAFETY: The VM is alive, and `exec` is being prepared.
            to_result(unsafe { bindings::drm_gpuvm_prepare_vm(self.as_raw(), exec, fences) })?;
            let mut shared = objects
                .clone()
                .filter(|object| object.resv() != self.resv());
            // SAFETY: `exec` is being prepared.
            shared.try_for_each(|object| unsafe { Exec::add(exec, object, fences) })
        };
        // SAFETY: `prepare` reserves `fences` slots and stops at the first error. An `Object` holds
        // its device, and the VM, which the result borrows, holds that of its empty object.
        let exec = unsafe { Exec::lock(fences, prepare) }?;
        Ok(Reservations { vm: self, exec })
    }

    /// Locks the reservations of the VM and of everything bound in it, with room for one fence in
    /// each, and has the driver bring back whatever was evicted.
    ///
    /// Private objects that were not evicted cost nothing.
    #[inline]
    pub fn validate(&self) -> Result<Resident<'_>> {
        // SAFETY: The result borrows the VM, which holds its reservation.
        let own = unsafe { Single::lock(self.resv()) }?;
        // SAFETY: The VM is alive, and its reservation is locked.
        let locks = if unsafe { bindings::drm_gpuvm_is_settled(self.as_raw()) } {
            Locks::Own(own)
        } else {
            drop(own);
            Locks::All(self.validate_all()?)
        };
        Ok(Resident(locks, PhantomData))
    }

    /// The slow path of [`Vm::validate`], for a VM with shared or evicted objects. The caller drops
    /// the result before the VM.
    fn validate_all(&self) -> Result<Exec> {
        let fences = 1;
        // SAFETY: The VM is alive, and its reservation is locked before its list is walked.
        let prepare = |exec| unsafe {
            to_result(bindings::drm_gpuvm_prepare_vm(self.as_raw(), exec, fences))?;
            to_result(bindings::drm_gpuvm_prepare_objects(
                self.as_raw(),
                exec,
                fences,
            ))
        };
        // SAFETY: `prepare` reserves `fences` slots and stops at the first error. An `Object` holds
        // its device, and the VM, which the result borrows, holds that of its empty object.
        let exec = unsafe { Exec::lock(fences, prepare) }?;
        // SAFETY: Every object that can be on the evicted list is locked by `exec`.
        to_result(unsafe { bindings::drm_gpuvm_validate(self.as_raw(), exec.as_raw()) })?;
        Ok(exec)
    }

    /// Drops the VM's references on the objects that it no longer maps. Unmapping leaves that to
    /// this function, because it takes the VM's reservation lock.
    pub fn collect(&self) {
        // SAFETY: The VM is alive.
        unsafe { bindings::drm_gpuvm_bo_deferred_cleanup(self.as_raw()) }
    }
}

impl<T: DriverVm> Deref for Vm<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.data
    }
}

enum Locks {
    Own(Single),
    All(Exec),
}

/// The reservation locks of a VM and of all that is bound in it, none of which is evicted.
pub struct Resident<'a>(Locks, PhantomData<&'a ()>);

impl Resident<'_> {
    /// Keeps every object from being evicted until `fence` signals. This does not allocate.
    #[inline]
    pub fn add_fence(&mut self, fence: &Fence) {
        match &mut self.0 {
            Locks::Own(own) => own.add_fence(fence),
            Locks::All(exec) => exec.add_fence(fence),
        }
    }
}

/// The reservation locks of a VM and of some objects.
pub struct Reservations<'a, T: DriverVm> {
    vm: &'a Vm<T>,
    exec: Exec,
}

impl<T: DriverVm> Reservations<'_, T> {
    /// Gives access to one of the locked objects.
    pub fn get<'a>(&'a mut self, object: &'a Object<T::Object>) -> Result<Locked<'a, T::Object>> {
        self.exec.get(object)
    }

    /// Keeps all that is locked from being evicted until `fence` signals. This does not allocate.
    pub fn add_fence(&mut self, fence: &Fence) {
        self.exec.add_fence(fence);
    }

    /// Makes `object`, which must be among those locked, known to the VM, ready to be mapped.
    pub fn link(&mut self, object: &Object<T::Object>) -> Result<Link<T>> {
        if !self.vm.accepts(object) || self.get(object).is_err() {
            return Err(EINVAL);
        }
        // SAFETY: Both are alive.
        let fresh = unsafe { bindings::drm_gpuvm_bo_create(self.vm.as_raw(), object.as_raw()) };
        if fresh.is_null() {
            return Err(ENOMEM);
        }
        // SAFETY: `fresh` is on no list yet. We trade its reference for one on the link that is in
        // use, and we hold the VM's reservation, which protects its list of shared objects.
        let raw = unsafe {
            let raw = bindings::drm_gpuvm_bo_obtain_prealloc(fresh);
            bindings::drm_gpuvm_bo_extobj_add(raw);
            raw
        };
        Ok(Link {
            raw,
            _vm: PhantomData,
        })
    }
}

/// A reference on the `drm_gpuvm_bo` that joins one VM and one object. After the last reference has
/// gone, the next [`Vm::collect`] frees it.
///
/// # Invariants
///
/// We own a reference on `raw`, which belongs to a `Vm<T>`.
pub struct Link<T: DriverVm> {
    raw: *mut bindings::drm_gpuvm_bo,
    _vm: PhantomData<ARef<Vm<T>>>,
}

// SAFETY: Any thread may drop the reference.
unsafe impl<T: DriverVm> Send for Link<T> {}
// SAFETY: A shared reference reads only fields that never change.
unsafe impl<T: DriverVm> Sync for Link<T> {}

impl<T: DriverVm> Drop for Link<T> {
    fn drop(&mut self) {
        // SAFETY: By the type invariant.
        unsafe { bindings::drm_gpuvm_bo_put_deferred(self.raw) };
    }
}

impl<T: DriverObject> Object<T> {
    /// Locks the object's list of links. A link is added only under the reservation lock as well.
    fn lock_links(&self) -> MutexGuard<'_, ()> {
        // SAFETY: The mutex was initialised with the object, and lives as long.
        unsafe { Mutex::<()>::from_raw(&raw mut (*self.as_raw()).gpuva.lock) }.lock()
    }

    /// Calls `visit` on the object's links until it returns something. The links stay alive, and
    /// their lists of mappings unchanged, during each call.
    fn find_link<R>(
        &self,
        mut visit: impl FnMut(*mut bindings::drm_gpuvm_bo) -> Option<R>,
    ) -> Option<R> {
        let _list = self.lock_links();
        let mut link = ptr::null_mut();
        loop {
            // SAFETY: We hold the list's lock, and `link` is null or on the list.
            link = unsafe { bindings::drm_gem_next_gpuvm_bo(self.as_raw(), link) };
            if link.is_null() {
                return None;
            }
            if let Some(found) = visit(link) {
                return Some(found);
            }
        }
    }
}

impl<T: DriverObject> Locked<'_, T> {
    /// Whether no fenced work can be using the object.
    ///
    /// A job that was submitted before a shared object was bound can reach it too, though its
    /// fence is only in the VM's reservation. So this asks each VM as well.
    pub fn is_unused(&self) -> bool {
        let busy = |link: *mut bindings::drm_gpuvm_bo| {
            // SAFETY: The link holds its VM, and testing a reservation needs no lock.
            let idle =
                unsafe { bindings::dma_resv_test_signaled((*(*(*link).vm).r_obj).resv, BOOKKEEP) };
            (!idle).then_some(())
        };
        self.object().is_idle() && self.object().find_link(busy).is_none()
    }

    /// Marks the object as evicted in each VM that it is bound in, and then calls `unmap` for it.
    /// `unmap` may be called twice for one VM, if the object leaves another VM meanwhile.
    pub fn evict(&mut self, mut unmap: impl FnMut(&Vm<T::Vm>)) {
        let (object, mut links) = (self.object(), 0usize);
        object.find_link(|_| {
            links = links.saturating_add(1);
            None::<()>
        });
        // `unmap` locks the VM, which must not happen under the list's lock, so the list cannot be
        // walked in the usual way. Each step rotates it by one instead, and takes the new first
        // link. That also lets `Guard::for_each_range_of` find the link without a search.
        for _ in 0..links {
            let list = object.lock_links();
            // SAFETY: We hold the list's lock.
            let link = unsafe { bindings::drm_gem_rotate_gpuvm_bos(object.as_raw()) };
            if link.is_null() {
                return;
            }
            // SAFETY: A link on the list is alive and holds its VM, which by that type's invariant
            // is a `Vm<T::Vm>`. The object's reservation, which protects the mark, is held.
            let vm = unsafe {
                bindings::drm_gpuvm_bo_evict(link, true);
                ARef::from(&*(*link).vm.cast::<Vm<T::Vm>>())
            };
            drop(list);
            unmap(&vm);
        }
    }
}
