// SPDX-License-Identifier: GPL-2.0

//! A VM's tree of mappings, and changes to it that cannot fail.

use super::{DriverVm, Link, Vm};
use crate::{bindings, gem::Object};
use core::{
    ops::{Deref, DerefMut, Range},
    ptr,
};
use kernel::{
    ffi::{c_int, c_void},
    prelude::*,
    sync::MutexGuard,
    types::Opaque,
};

/// Where the driver's own flags start in a mapping's.
const FLAGS_SHIFT: u32 = bindings::drm_gpuva_flags_DRM_GPUVA_USERBITS.trailing_zeros();

/// The memory for one mapping. While it is in a tree, the tree owns it.
type Node = KBox<Opaque<bindings::drm_gpuva>>;

fn new_node() -> Result<Node> {
    Ok(KBox::new(Opaque::zeroed(), GFP_KERNEL_ACCOUNT)?)
}

/// What the lock on a VM's mappings protects, besides the C tree.
pub(super) struct Tree<S> {
    mappings: usize,
    state: S,
}

impl<S> Tree<S> {
    pub(super) fn new(state: S) -> Self {
        Self { mappings: 0, state }
    }
}

/// What a range of a VM is bound to.
pub struct Mapping<'a, T: DriverVm> {
    /// The device addresses.
    pub range: Range<u64>,
    /// The object. A sparse mapping has none.
    pub object: Option<&'a Object<T::Object>>,
    /// Where the range starts in the object.
    pub offset: u64,
    /// The driver's flags.
    pub flags: u8,
}

impl<T: DriverVm> Mapping<'_, T> {
    /// # Safety
    ///
    /// `raw` stays in the tree of a `Vm<T>` for as long as the result lives.
    unsafe fn from_raw(raw: *const bindings::drm_gpuva) -> Self {
        // SAFETY: These fields do not change while the mapping is in the tree. Through its link it
        // holds its object, which by the invariant of `Vm` is an `Object<T::Object>`.
        unsafe {
            let (start, object) = ((*raw).va.addr, (*raw).gem.obj);
            Self {
                range: start..start.saturating_add((*raw).va.range),
                object: (!object.is_null()).then(|| Object::from_raw(object)),
                offset: (*raw).gem.offset,
                flags: ((*raw).flags >> FLAGS_SHIFT) as u8,
            }
        }
    }
}

/// A change to a VM's mappings, with all the memory that it may need.
pub struct Change<T: DriverVm> {
    range: Range<u64>,
    /// The nodes for what remains below and above the range of any mapping that it covers in part.
    spares: Spares,
    new: Option<New<T>>,
}

type Spares = [Option<Node>; 2];

/// The private data that [`Guard::cut`] passes to GPUVM's unmap and remap callbacks.
struct Cut<'a> {
    spares: &'a mut Spares,
    mappings: &'a mut usize,
}

/// The mapping that a [`Change`] adds.
struct New<T: DriverVm> {
    node: Option<Node>,
    link: Option<Link<T>>,
    offset: u64,
    flags: u8,
}

// SAFETY: The nodes are plain memory until they go into a tree, and `Link` is `Send`.
unsafe impl<T: DriverVm> Send for Change<T> {}

impl<T: DriverVm> Change<T> {
    /// A change that empties `range`.
    pub fn unmap(range: Range<u64>) -> Result<Self> {
        Ok(Self {
            range,
            spares: [Some(new_node()?), Some(new_node()?)],
            new: None,
        })
    }

    /// A change that replaces whatever is in `range` with the linked object from `offset` on, or
    /// with a mapping of no object.
    pub fn map(range: Range<u64>, link: Option<Link<T>>, offset: u64, flags: u8) -> Result<Self> {
        let mut change = Self::unmap(range)?;
        change.new = Some(New {
            node: Some(new_node()?),
            link,
            offset,
            flags,
        });
        Ok(change)
    }
}

/// Ties a mapping that has just entered a tree to `link`, if it has an object.
///
/// # Safety
///
/// `va` is in the tree of `link`'s VM, whose lock is held, and has `link`'s object.
unsafe fn attach(va: *mut bindings::drm_gpuva, link: *mut bindings::drm_gpuvm_bo) {
    if link.is_null() {
        return;
    }
    // SAFETY: The link holds its object, whose mutex protects the link's list of mappings.
    unsafe {
        let _list = kernel::sync::Mutex::<()>::from_raw(&raw mut (*(*link).obj).gpuva.lock).lock();
        bindings::drm_gpuva_link(va, link);
    }
}

/// # Safety
///
/// `va` is a leaked [`Node`] that has just left its tree.
unsafe fn free(va: *mut bindings::drm_gpuva) {
    // SAFETY: After this nothing points to the node.
    unsafe {
        bindings::drm_gpuva_unlink_defer(va);
        drop(Node::from_raw(va.cast()));
    }
}

/// # Safety
///
/// `op` is an unmap step of [`Guard::cut`], and `cut` its [`Cut`].
pub(super) unsafe extern "C" fn unmap_callback(
    op: *mut bindings::drm_gpuva_op,
    cut: *mut c_void,
) -> c_int {
    // SAFETY: As the caller promises.
    let cut = unsafe { &mut *cut.cast::<Cut<'_>>() };
    // SAFETY: The step names a mapping of the locked tree, and the walk has moved past it.
    unsafe {
        let va = (*op).__bindgen_anon_1.unmap.va;
        bindings::drm_gpuva_remove(va);
        free(va);
    }
    *cut.mappings = cut.mappings.saturating_sub(1);
    0
}

/// # Safety
///
/// `op` is a remap step of [`Guard::cut`], and `cut` its [`Cut`].
pub(super) unsafe extern "C" fn remap_callback(
    op: *mut bindings::drm_gpuva_op,
    cut: *mut c_void,
) -> c_int {
    // SAFETY: As the caller promises.
    let (remap, cut) = unsafe { (&(*op).__bindgen_anon_1.remap, &mut *cut.cast::<Cut<'_>>()) };
    let [before, after] = &mut *cut.spares;
    let sides = [
        (before, !remap.prev.is_null()),
        (after, !remap.next.is_null()),
    ];
    if sides.iter().any(|(spare, stays)| *stays && spare.is_none()) {
        return ENOMEM.to_errno();
    }
    let [before, after]: [*mut bindings::drm_gpuva; 2] = sides.map(|(spare, stays)| {
        let node = spare.take_if(|_| stays);
        node.map_or(ptr::null_mut(), |node| KBox::into_raw(node).cast())
    });
    // SAFETY: The step names a mapping of the locked tree, and the parts of it that stay. Those go
    // into fresh nodes, and take over its link before it lets go.
    unsafe {
        let old = (*remap.unmap).va;
        bindings::drm_gpuva_remap(before, after, remap);
        for part in [before, after].into_iter().filter(|part| !part.is_null()) {
            (*part).flags = (*old).flags;
            attach(part, (*old).vm_bo);
        }
        free(old);
    }
    if !before.is_null() && !after.is_null() {
        *cut.mappings = cut.mappings.saturating_add(1);
    }
    0
}

/// Holds the lock on a VM's mappings, and dereferences to the driver's state under it.
///
/// Nothing may be allocated meanwhile: reclaim and fence signalling both take this lock.
pub struct Guard<'a, T: DriverVm> {
    vm: &'a Vm<T>,
    tree: MutexGuard<'a, Tree<T::State>>,
}

impl<T: DriverVm> Vm<T> {
    /// Locks the mappings.
    pub fn lock(&self) -> Guard<'_, T> {
        Guard {
            vm: self,
            tree: self.state.lock(),
        }
    }
}

impl<T: DriverVm> Guard<'_, T> {
    /// How many mappings there are.
    pub fn mappings(&self) -> usize {
        self.tree.mappings
    }

    /// The lowest mapping that overlaps `range`.
    pub fn first_in(&self, range: Range<u64>) -> Option<Mapping<'_, T>> {
        let len = range.end.checked_sub(range.start).filter(|&len| len > 0)?;
        // SAFETY: We hold the tree's lock, and the range is not empty and does not wrap.
        let raw = unsafe { bindings::drm_gpuva_find_first(self.vm.as_raw(), range.start, len) };
        // SAFETY: The tree cannot change while `self` is borrowed.
        (!raw.is_null()).then(|| unsafe { Mapping::from_raw(raw) })
    }

    /// Calls `visit` with the range of each mapping of `object`, in no particular order.
    pub fn for_each_range_of(
        &mut self,
        object: &Object<T::Object>,
        mut visit: impl FnMut(&mut T::State, Range<u64>),
    ) {
        object.find_link(|link| {
            // SAFETY: The link is alive, and this field never changes.
            if unsafe { (*link).vm } != self.vm.as_raw() {
                return None;
            }
            let mut va = ptr::null_mut();
            loop {
                // SAFETY: The link's list cannot change, and `va` is null or on it.
                va = unsafe { bindings::drm_gpuvm_bo_next_va(link, va) };
                if va.is_null() {
                    return Some(());
                }
                // SAFETY: We hold the tree's lock, under which linked mappings are in the tree.
                let mapping = unsafe { Mapping::<T>::from_raw(va) };
                visit(&mut self.tree.state, mapping.range);
            }
        });
    }

    /// Removes all that is mapped in `range`, and returns its length.
    fn cut(&mut self, range: &Range<u64>, spares: &mut Spares) -> Result<u64> {
        let len = range.end.checked_sub(range.start).filter(|&len| len > 0);
        let len = len.ok_or(EINVAL)?;
        let mappings = &mut self.tree.mappings;
        let mut cut = Cut { spares, mappings };
        let cut = ptr::from_mut(&mut cut).cast();
        // SAFETY: We hold the tree's lock and a reference on the VM, and pass what the steps
        // expect. The callee checks the range.
        kernel::error::to_result(unsafe {
            bindings::drm_gpuvm_sm_unmap(self.vm.as_raw(), cut, range.start, len)
        })?;
        Ok(len)
    }

    /// Carries out a change. This fails only if its range is outside the VM, its link is another
    /// VM's, or it has been applied before.
    ///
    /// An object that loses its last mapping may be freed at once by another thread, so the device
    /// must have stopped using the range already.
    pub fn apply(&mut self, change: &mut Change<T>) -> Result {
        let len = self.cut(&change.range, &mut change.spares)?;
        let Some(new) = &mut change.new else {
            return Ok(());
        };
        let link = new.link.as_ref().map_or(ptr::null_mut(), |link| link.raw);
        // SAFETY: The link is alive, and this field never changes.
        if !link.is_null() && unsafe { (*link).vm } != self.vm.as_raw() {
            return Err(EINVAL);
        }
        let node = new.node.take().ok_or(EINVAL)?;
        let va = node.get();
        // SAFETY: The node is zeroed and ours, the link is this VM's, and we hold the tree's lock.
        unsafe {
            (*va).va.addr = change.range.start;
            (*va).va.range = len;
            (*va).flags = u32::from(new.flags) << FLAGS_SHIFT;
            (*va).gem.offset = new.offset;
            if !link.is_null() {
                (*va).gem.obj = (*link).obj;
            }
            kernel::error::to_result(bindings::drm_gpuva_insert(self.vm.as_raw(), va))?;
            attach(KBox::into_raw(node).cast(), link);
        }
        self.tree.mappings = self.tree.mappings.saturating_add(1);
        Ok(())
    }

    /// Removes every mapping.
    pub fn clear(&mut self) {
        // SAFETY: These fields never change.
        let (start, len) = unsafe { ((*self.vm.as_raw()).mm_start, (*self.vm.as_raw()).mm_range) };
        // No mapping reaches beyond the VM, so none is split and this cannot fail.
        let _ = self.cut(&(start..start.saturating_add(len)), &mut [None, None]);
    }
}

impl<T: DriverVm> Deref for Guard<'_, T> {
    type Target = T::State;

    fn deref(&self) -> &T::State {
        &self.tree.state
    }
}

impl<T: DriverVm> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T::State {
        &mut self.tree.state
    }
}
