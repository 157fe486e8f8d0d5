// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Typed, checked access to scratch memory: one span to write, and any others to read.

use vnpu_hw::tile::Span;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// A type that scratch memory can hold.
pub(crate) trait Plain: FromBytes + IntoBytes + Immutable + KnownLayout + Copy {}
impl<T: FromBytes + IntoBytes + Immutable + KnownLayout + Copy> Plain for T {}

/// What is left of scratch memory on both sides of the span that is being written.
#[derive(Clone, Copy)]
pub(crate) struct Rest<'a> {
    before: &'a [u8],
    after: &'a [u8],
    after_at: usize,
}

#[inline(always)]
pub(crate) fn split<T: Plain>(scratch: &mut [u8], span: Span) -> Option<(&mut [T], Rest<'_>)> {
    let size = (span.len as usize).checked_mul(size_of::<T>())?;
    let (before, tail) = scratch.split_at_mut_checked(span.at as usize)?;
    let (bytes, after) = tail.split_at_mut_checked(size)?;
    let after_at = before.len().wrapping_add(size);
    let rest = Rest {
        before,
        after,
        after_at,
    };
    Some((<[T]>::mut_from_bytes(bytes).ok()?, rest))
}

impl<'a> Rest<'a> {
    #[inline(always)]
    pub(crate) fn get<T: Plain>(self, span: Span) -> Option<&'a [T]> {
        let tail = match (span.at as usize).checked_sub(self.after_at) {
            Some(offset) => self.after.get(offset..)?,
            None => self.before.get(span.at as usize..)?,
        };
        let size = (span.len as usize).checked_mul(size_of::<T>())?;
        <[T]>::ref_from_bytes(tail.get(..size)?).ok()
    }
}

/// Takes the first `len` elements off `slice`, or as many as there are.
#[inline(always)]
pub(crate) fn take<'a, T>(slice: &mut &'a mut [T], len: usize) -> Option<&'a mut [T]> {
    let len = len.min(slice.len());
    let (head, rest) = core::mem::take(slice).split_at_mut_checked(len)?;
    *slice = rest;
    (len > 0).then_some(head)
}
