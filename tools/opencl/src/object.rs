// SPDX-License-Identifier: MIT

//! Handles, and the references that a program counts.
//!
//! A handle is the address of an [`Object`], as the loader needs. The driver only ever looks one up,
//! so a stale handle, or one of another kind, is an error and not a crash.
//!
//! So is a handle that a forked child has from its parent. The child has neither the threads nor the
//! devices behind such an object, and its locks may be held for ever.

use std::any::Any;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ops::Deref;
use std::sync::{Arc, Mutex, MutexGuard, Once, Weak};

use libvnpu::Process;
use opencl_sys::cl_int;

use crate::api::Dispatch;
use crate::{api, lock, Result};

pub type Handle = *mut c_void;

/// What a handle can name.
pub trait Kind: Any + Send + Sync {
    /// The error for a handle that names none.
    const INVALID: cl_int;
    /// Whether a forked child can use its parent's.
    const IS_INHERITABLE: bool = false;
}

/// A value behind the table of entry points, which the loader finds at the start of every handle.
#[repr(C)]
pub struct Object<T> {
    dispatch: &'static Dispatch,
    value: T,
}

/// The driver's own reference. An object lives while the driver or the program has one.
pub type Ref<T> = Arc<Object<T>>;

struct Entry {
    object: Weak<dyn Any + Send + Sync>,
    /// The program's references.
    count: u32,
    /// Set while `count` is not zero.
    kept: Option<Arc<dyn Any + Send + Sync>>,
    /// The only process that can use it, unless any can.
    owner: Option<Process>,
}

type Handles = BTreeMap<usize, Entry>;

/// No object is dropped while this is locked.
static HANDLES: Mutex<Handles> = Mutex::new(BTreeMap::new());

/// Has `fork()` hold the lock of [`HANDLES`], so that the child does not find it held by a thread
/// that is gone.
fn guard_forks() {
    thread_local! {
        static HELD: Cell<Option<MutexGuard<'static, Handles>>> = const { Cell::new(None) };
    }
    extern "C" fn take() {
        _ = HELD.try_with(|held| held.set(Some(lock(&HANDLES))));
    }
    extern "C" fn let_go() {
        _ = HELD.try_with(Cell::take);
    }
    static ONCE: Once = Once::new();
    // SAFETY: The C library forgets the handlers if this library is unloaded.
    ONCE.call_once(|| _ = unsafe { libc::pthread_atfork(Some(take), Some(let_go), Some(let_go)) });
}

fn is_inherited(handle: Handle) -> bool {
    let owner = lock(&HANDLES).get(&handle.addr()).and_then(|it| it.owner);
    owner.is_some_and(|owner| !owner.is_current())
}

/// Makes an object, to which the program has no reference yet.
pub fn new<T: Kind>(value: T) -> Ref<T> {
    guard_forks();
    let object = Arc::new(Object {
        dispatch: &api::DISPATCH,
        value,
    });
    let entry = Entry {
        object: Arc::downgrade(&object) as _,
        count: 0,
        kept: None,
        owner: (!T::IS_INHERITABLE).then(Process::current),
    };
    lock(&HANDLES).insert(object.handle().addr(), entry);
    object
}

/// The object that `handle` names.
pub fn find<T: Kind>(handle: Handle) -> Result<Ref<T>> {
    if is_inherited(handle) {
        eprintln!(
            "vnpu: a forked child cannot use its parent's OpenCL objects; make a new context"
        );
        return Err(T::INVALID);
    }
    let found = lock(&HANDLES)
        .get(&handle.addr())
        .and_then(|entry| entry.object.upgrade());
    found.and_then(|any| any.downcast().ok()).ok_or(T::INVALID)
}

/// Gives the program a reference.
pub fn retain<T: Kind>(object: &Ref<T>) -> Handle {
    if let Some(entry) = lock(&HANDLES).get_mut(&object.handle().addr()) {
        entry.count = entry.count.saturating_add(1);
        entry.kept.get_or_insert_with(|| object.clone());
    }
    object.handle()
}

/// Takes one of the program's references back.
pub fn release<T: Kind>(handle: Handle) -> Result {
    // A child that exits releases what it has inherited, and there is nothing to free.
    if is_inherited(handle) {
        return Ok(());
    }
    // Declared first, so that it is dropped after the lock.
    let _object = find::<T>(handle)?;
    let mut handles = lock(&HANDLES);
    let entry = handles.get_mut(&handle.addr()).ok_or(T::INVALID)?;
    entry.count = entry.count.checked_sub(1).ok_or(T::INVALID)?;
    if entry.count == 0 {
        entry.kept = None;
    }
    Ok(())
}

impl<T> Object<T> {
    pub fn handle(&self) -> Handle {
        std::ptr::from_ref(self).cast_mut().cast()
    }

    /// The program's references. The driver's own count as one if there is no other.
    pub fn references(&self) -> u32 {
        let handles = lock(&HANDLES);
        handles
            .get(&self.handle().addr())
            .map_or(1, |entry| entry.count.max(1))
    }
}

impl<T> PartialEq for Object<T> {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl<T> Deref for Object<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> Drop for Object<T> {
    fn drop(&mut self) {
        lock(&HANDLES).remove(&self.handle().addr());
    }
}

/// The program's functions to call when an object is gone, the last added first.
#[derive(Default)]
pub struct Destructors(Mutex<Vec<Box<dyn FnOnce() + Send>>>);

impl Destructors {
    pub fn add(&self, destructor: impl FnOnce() + Send + 'static) {
        lock(&self.0).push(Box::new(destructor));
    }
}

impl Drop for Destructors {
    fn drop(&mut self) {
        let destructors = std::mem::take(&mut *lock(&self.0));
        destructors
            .into_iter()
            .rev()
            .for_each(|destructor| destructor());
    }
}
