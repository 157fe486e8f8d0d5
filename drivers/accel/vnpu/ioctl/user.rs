// SPDX-License-Identifier: GPL-2.0

//! Arrays in user memory, by the uAPI's rules for structs that grow.

use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    transmute::{AsBytes, FromBytes},
    uaccess::{UserSlice, UserSliceReader},
};
use vnpu_uapi::drm_vnpu_array;

/// `len` bytes at an address that user space gave.
pub(super) fn slice(address: u64, len: usize) -> UserSlice {
    UserSlice::new(UserPtr::from_addr(address as usize), len)
}

/// Copies in the elements of a user array one by one. The array may have at most `most`.
#[inline]
pub(super) fn elements<T: FromBytes>(
    array: &drm_vnpu_array,
    most: u32,
) -> Result<impl ExactSizeIterator<Item = Result<T>>> {
    let count = array.count as usize;
    let stride = match count {
        0 => size_of::<T>(),
        _ => array.stride as usize,
    };
    let extra = stride.checked_sub(size_of::<T>()).ok_or(EINVAL)?;
    if array.count > most || stride > PAGE_SIZE {
        return Err(E2BIG);
    }
    let mut reader = slice(array.pointer, count.wrapping_mul(stride)).reader();
    Ok((0..count).map(move |_| {
        let element = reader.read();
        if extra > 0 && element.is_ok() {
            expect_zeros(&mut reader, extra)?;
        }
        element
    }))
}

/// Copies in an array of at most `most` elements.
pub(super) fn read_array<T: FromBytes>(array: &drm_vnpu_array, most: u32) -> Result<KVVec<T>> {
    let elements = elements(array, most)?;
    let mut all = KVVec::with_capacity(elements.len(), GFP_KERNEL_ACCOUNT)?;
    for element in elements {
        all.push_within_capacity(element?)?;
    }
    Ok(all)
}

fn expect_zeros(reader: &mut UserSliceReader, mut len: usize) -> Result {
    let mut buffer = [0; 64];
    while len > 0 {
        let part = buffer.get_mut(..len.min(64)).ok_or(EINVAL)?;
        reader.read_slice(part)?;
        if part.iter().any(|&byte| byte != 0) {
            return Err(E2BIG);
        }
        len = len.saturating_sub(part.len());
    }
    Ok(())
}

/// Writes `elements` back into the array that they were read from.
pub(super) fn write_array<T: AsBytes + Copy>(array: &drm_vnpu_array, elements: &[T]) -> Result {
    let mut elements = elements.iter().enumerate();
    elements.try_for_each(|(index, &element)| write_field(array, index, 0, element))
}

/// Writes the field at `offset` of element `index`, in an array that has been read.
pub(super) fn write_field<T: AsBytes>(
    array: &drm_vnpu_array,
    index: usize,
    offset: usize,
    value: T,
) -> Result {
    let offset = index
        .wrapping_mul(array.stride as usize)
        .wrapping_add(offset);
    let address = array.pointer.wrapping_add(offset as u64);
    let mut writer = slice(address, size_of::<T>()).writer();
    writer.write(&value)
}
