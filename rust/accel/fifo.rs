// SPDX-License-Identifier: GPL-2.0

//! A queue that never allocates, because each item brings its own link.
//!
//! The items of `kernel::list` are reference counted, and so read-only. This queue is the only
//! owner of its items, so they can be changed in place.
//!
//! # Examples
//!
//! The item is allocated early, so that queueing it is safe in a signalling section:
//!
//! ```
//! use accel::fifo::{Fifo, Item};
//!
//! fn prepare(value: u32) -> Result<Item<u32>> {
//!     Item::new(value)
//! }
//!
//! fn commit(queue: &mut Fifo<u32>, item: Item<u32>) {
//!     queue.push(item);
//! }
//! ```

use core::{
    ops::{Deref, DerefMut},
    ptr::NonNull,
};
use kernel::prelude::*;

struct Node<T> {
    value: T,
    next: Option<NonNull<Node<T>>>,
}

/// A value that can be put in a [`Fifo`].
///
/// # Invariants
///
/// `next` is `None`.
pub struct Item<T>(KBox<Node<T>>);

// SAFETY: By the type invariant an item holds only a `T`.
unsafe impl<T: Send> Send for Item<T> {}

impl<T> Item<T> {
    /// Allocates it, charged to the caller's cgroup.
    // Inlined, and allocating first, so that the caller builds the value in place.
    #[inline(always)]
    pub fn new(value: T) -> Result<Self> {
        let memory = KBox::new_uninit(GFP_KERNEL_ACCOUNT)?;
        Ok(Self(KBox::write(memory, Node { value, next: None })))
    }
}

impl<T> Deref for Item<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0.value
    }
}

impl<T> DerefMut for Item<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0.value
    }
}

/// Items, oldest first. Dropping it does not recurse.
///
/// # Invariants
///
/// The nodes from `head` on come from `KBox::into_raw` and belong to this queue. `tail` is the last
/// of them, or `None` if there is none.
pub struct Fifo<T> {
    head: Option<NonNull<Node<T>>>,
    tail: Option<NonNull<Node<T>>>,
}

// SAFETY: The queue owns its nodes, which hold only `T`s and each other.
unsafe impl<T: Send> Send for Fifo<T> {}

impl<T> Default for Fifo<T> {
    fn default() -> Self {
        Self {
            head: None,
            tail: None,
        }
    }
}

impl<T> Fifo<T> {
    /// Whether it holds nothing.
    pub fn is_empty(&self) -> bool {
        self.head.is_none()
    }

    /// Adds the newest item.
    pub fn push(&mut self, item: Item<T>) {
        let node = NonNull::new(KBox::into_raw(item.0));
        match core::mem::replace(&mut self.tail, node) {
            // SAFETY: By the type invariant the node is valid, and `&mut self` makes it ours alone.
            Some(last) => unsafe { (*last.as_ptr()).next = node },
            None => self.head = node,
        }
    }

    /// Takes the oldest item.
    pub fn pop(&mut self) -> Option<Item<T>> {
        // SAFETY: By the type invariant this is a box of the queue's, which lets go of it below.
        let mut node = unsafe { KBox::from_raw(self.head?.as_ptr()) };
        self.head = node.next.take();
        if self.head.is_none() {
            self.tail = None;
        }
        Some(Item(node))
    }

    /// The values, oldest first.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        let mut next = self.head;
        core::iter::from_fn(move || {
            // SAFETY: By the type invariant the node is valid, and the iterator borrows the queue.
            let node = unsafe { next?.as_ref() };
            next = node.next;
            Some(&node.value)
        })
    }

    /// The values, oldest first, to be changed.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        let mut next = self.head;
        core::iter::from_fn(move || {
            // SAFETY: By the type invariant the node is valid. The iterator borrows the queue, and
            // visits each node once.
            let node = unsafe { next?.as_mut() };
            next = node.next;
            Some(&mut node.value)
        })
    }
}

impl<T> Drop for Fifo<T> {
    fn drop(&mut self) {
        while self.pop().is_some() {}
    }
}

#[cfg(CONFIG_KUNIT)]
#[kunit_tests(accel_fifo)]
mod tests {
    use super::*;

    #[test]
    fn keeps_order_across_emptying() -> Result {
        let mut fifo = Fifo::default();
        for _ in 0..2 {
            for value in 0..3 {
                fifo.push(Item::new(value)?);
            }
            fifo.iter_mut().for_each(|value| *value += 10);
            for value in 10..13 {
                assert_eq!(fifo.pop().map(|item| *item), Some(value));
            }
            assert!(fifo.is_empty());
        }
        Ok(())
    }
}
