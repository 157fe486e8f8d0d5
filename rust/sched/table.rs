// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A table of records in storage that the caller supplies, with a list of the vacant ones.

use core::{mem, ops::DerefMut};

use crate::heap::NIL;

/// One place in a table. The default is a vacant one.
pub struct Record<T>(State<T>);

enum State<T> {
    Vacant { next: u32 },
    Taken(T),
}

impl<T> Default for Record<T> {
    fn default() -> Self {
        Self(State::Vacant { next: NIL })
    }
}

pub(crate) struct Table<S> {
    records: S,
    /// The head of the list of records that were taken and given back.
    vacant: u32,
    /// Records from here on have never been taken.
    untouched: u32,
}

impl<T: 'static, S: DerefMut<Target = [Record<T>]>> Table<S> {
    pub(crate) fn new(records: S) -> Self {
        Self {
            records,
            vacant: NIL,
            untouched: 0,
        }
    }

    pub(crate) fn get(&self, id: u32) -> Option<&T> {
        match &self.records.get(id as usize)?.0 {
            State::Taken(value) => Some(value),
            State::Vacant { .. } => None,
        }
    }

    pub(crate) fn get_mut(&mut self, id: u32) -> Option<&mut T> {
        match &mut self.records.get_mut(id as usize)?.0 {
            State::Taken(value) => Some(value),
            State::Vacant { .. } => None,
        }
    }

    /// The first taken record from `start` on.
    pub(crate) fn first_from(&self, start: u32) -> Option<u32> {
        (start..self.untouched).find(|&id| self.get(id).is_some())
    }

    fn is_full(&self) -> bool {
        self.vacant == NIL && self.untouched as usize >= self.records.len().min(NIL as usize)
    }

    /// The length to grow to, if the table is full.
    pub(crate) fn wanted(&self) -> Option<usize> {
        self.is_full()
            .then(|| self.records.len().saturating_mul(2).max(8))
    }

    pub(crate) fn insert(&mut self, value: T) -> Option<u32> {
        if self.is_full() {
            return None;
        }
        let id = self.vacant.min(self.untouched);
        let record = self.records.get_mut(id as usize)?;
        match mem::replace(&mut record.0, State::Taken(value)) {
            State::Vacant { next } if id == self.vacant => self.vacant = next,
            _ => self.untouched = id.saturating_add(1),
        }
        Some(id)
    }

    pub(crate) fn remove(&mut self, id: u32) -> Option<T> {
        self.get(id)?;
        let next = mem::replace(&mut self.vacant, id);
        let record = self.records.get_mut(id as usize)?;
        match mem::replace(&mut record.0, State::Vacant { next }) {
            State::Taken(value) => Some(value),
            State::Vacant { .. } => None,
        }
    }

    /// Moves into `other` if it is longer, and returns the storage that is left over.
    pub(crate) fn grow(&mut self, mut other: S) -> S {
        if other.len() > self.records.len() {
            for (old, new) in self.records.iter_mut().zip(other.iter_mut()) {
                mem::swap(old, new);
            }
            mem::swap(&mut self.records, &mut other);
        }
        other
    }
}
