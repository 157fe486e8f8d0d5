// SPDX-License-Identifier: MIT

//! Handles: the numbers by which a program names objects.
//!
//! A handle is not an address and is never used twice, so a stale or wrong one is always an error.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use crate::{lock, Error, Result};

pub type Handle = usize;

/// A handle that nothing has had. Small numbers are left for the default streams.
pub fn fresh() -> Handle {
    static NEXT: AtomicUsize = AtomicUsize::new(0x1000);
    NEXT.fetch_add(0x10, Relaxed)
}

/// The objects of one kind that a program holds.
pub struct Table<T> {
    objects: Mutex<BTreeMap<Handle, Arc<T>>>,
    /// The error for a handle that is not here.
    invalid: Error,
}

impl<T> Table<T> {
    pub const fn new(invalid: Error) -> Self {
        let objects = Mutex::new(BTreeMap::new());
        Self { objects, invalid }
    }

    pub fn add(&self, object: impl Into<Arc<T>>) -> Handle {
        let handle = fresh();
        self.insert(handle, object.into());
        handle
    }

    pub fn insert(&self, handle: Handle, object: Arc<T>) {
        lock(&self.objects).insert(handle, object);
    }

    pub fn get(&self, handle: Handle) -> Result<Arc<T>> {
        let found = lock(&self.objects).get(&handle).cloned();
        found.ok_or(self.invalid)
    }

    pub fn all(&self) -> Vec<Arc<T>> {
        lock(&self.objects).values().cloned().collect()
    }

    pub fn remove(&self, handle: Handle) -> Result<Arc<T>> {
        lock(&self.objects).remove(&handle).ok_or(self.invalid)
    }

    /// Removes the objects that `is_over` picks. They are dropped outside the table's lock.
    pub fn remove_all(&self, is_over: impl Fn(&T) -> bool) {
        let mut objects = lock(&self.objects);
        let all = std::mem::take(&mut *objects).into_iter();
        let (over, rest): (BTreeMap<_, _>, _) = all.partition(|(_, object)| is_over(object));
        *objects = rest;
        drop(objects);
        drop(over);
    }
}
