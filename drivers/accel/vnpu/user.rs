// SPDX-License-Identifier: GPL-2.0

//! Arrays in user memory, by the uAPI's rules for structs that grow.

use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    uaccess::{UserSlice, UserSliceReader},
};
use vnpu_uapi::drm_vnpu_array;
use zerocopy::Immutable;

/// `len` bytes at an address that user space gave.
pub(crate) fn slice(address: u64, len: usize) -> UserSlice {
    UserSlice::new(UserPtr::from_addr(address as usize), len)
}

/// Copies in an array of at most `most` elements.
pub(crate) fn read_array<T>(array: &drm_vnpu_array, most: u32) -> Result<KVVec<T>>
where
    T: FromBytes + IntoBytes + Clone + Default,
{
    if array.count == 0 {
        return Ok(KVVec::new());
    }
    let (count, stride) = (array.count as usize, array.stride as usize);
    let extra = stride.checked_sub(size_of::<T>()).ok_or(EINVAL)?;
    if array.count > most || stride > PAGE_SIZE {
        return Err(E2BIG);
    }

    let mut elements = KVVec::from_elem(T::default(), count, GFP_KERNEL_ACCOUNT)?;
    let mut reader = slice(array.pointer, count * stride).reader();
    if extra == 0 {
        reader.read_slice(elements.as_mut_slice().as_mut_bytes())?;
    } else {
        for element in &mut elements {
            reader.read_slice(element.as_mut_bytes())?;
            expect_zeros(&mut reader, extra)?;
        }
    }
    Ok(elements)
}

fn expect_zeros(reader: &mut UserSliceReader, mut len: usize) -> Result {
    let mut buffer = [0; 64];
    while len > 0 {
        let part = &mut buffer[..len.min(64)];
        reader.read_slice(part)?;
        if part.iter().any(|&byte| byte != 0) {
            return Err(E2BIG);
        }
        len -= part.len();
    }
    Ok(())
}

/// Writes `elements` back into the array that they were read from.
pub(crate) fn write_array<T>(array: &drm_vnpu_array, elements: &[T]) -> Result
where
    T: IntoBytes + Immutable + Copy,
{
    let mut elements = elements.iter().enumerate();
    elements.try_for_each(|(index, &element)| write_field(array, index, 0, element))
}

/// Writes the field at `offset` of element `index`, in an array that has been read.
pub(crate) fn write_field<T: IntoBytes + Immutable>(
    array: &drm_vnpu_array,
    index: usize,
    offset: usize,
    value: T,
) -> Result {
    let offset = index * array.stride as usize + offset;
    let address = array.pointer.wrapping_add(offset as u64);
    let mut writer = slice(address, size_of::<T>()).writer();
    writer.write_slice(value.as_bytes())
}
