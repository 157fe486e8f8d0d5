// SPDX-License-Identifier: MIT

//! The fat binary: a bundle that states its own size, since CUDA passes a module by its address alone.
//!
//! It is [`MARK`] with its NUL, the size of the whole as eight little-endian bytes, and the bundle.

use std::ffi::CStr;

/// How a fat binary starts. The digit is the version of this format.
pub const MARK: &CStr = c"\x7fVNPUF1";
/// The bytes before the bundle.
pub const HEADER: usize = 16;

/// The fat binary of an encoded bundle.
pub fn wrap(bundle: &[u8]) -> Vec<u8> {
    let size = (HEADER + bundle.len()) as u64;
    [MARK.to_bytes_with_nul(), &size.to_le_bytes(), bundle].concat()
}

/// The size of the fat binary that starts with `header`.
pub fn size(header: &[u8; HEADER]) -> usize {
    (u128::from_le_bytes(*header) >> 64) as usize
}

/// The encoded bundle in `image`, if that is a fat binary.
pub fn contents(image: &[u8]) -> Option<&[u8]> {
    let is_marked = image.starts_with(MARK.to_bytes_with_nul());
    image.get(HEADER..).filter(|_| is_marked)
}

#[test]
fn the_format_stays_as_built_programs_have_it() {
    let stored = b"\x7fVNPUF1\0\x13\0\0\0\0\0\0\0abc";
    assert_eq!(wrap(b"abc"), stored);
    assert_eq!(size(stored.first_chunk().unwrap()), stored.len());
    assert_eq!(contents(stored), Some(&b"abc"[..]));
    assert_eq!(contents(&stored[1..]), None);
}
