// SPDX-License-Identifier: GPL-2.0

//! A list that usually has one element, and then costs no allocation.

use kernel::prelude::*;

pub(crate) struct Few<T> {
    first: Option<T>,
    /// `None` when it is empty, since even an empty vector takes a call to free.
    rest: Option<KVVec<T>>,
}

impl<T> Few<T> {
    pub(crate) const fn new() -> Self {
        Self {
            first: None,
            rest: None,
        }
    }

    fn rest(&self) -> &[T] {
        self.rest.as_deref().unwrap_or_default()
    }

    pub(crate) fn len(&self) -> usize {
        self.rest().len().wrapping_add(self.first.is_some().into())
    }

    pub(crate) fn get(&self, index: usize) -> Option<&T> {
        match index.checked_sub(1) {
            None => self.first.as_ref(),
            Some(index) => self.rest().get(index),
        }
    }

    #[inline]
    pub(crate) fn push(&mut self, value: T) -> Result {
        match self.first {
            None => self.first = Some(value),
            Some(_) => (self.rest.get_or_insert_default()).push(value, GFP_KERNEL_ACCOUNT)?,
        }
        Ok(())
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> + Clone {
        Iterator::chain(self.first.iter(), self.rest())
    }

    /// Empties the list into `take`, in order.
    #[inline]
    pub(crate) fn drain(&mut self, mut take: impl FnMut(T)) {
        self.first.take().into_iter().for_each(&mut take);
        if let Some(rest) = self.rest.take() {
            rest.into_iter().for_each(take);
        }
    }
}
