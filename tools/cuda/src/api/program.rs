// SPDX-License-Identifier: MIT

//! The calls that clang puts in a program's host code, and the symbols that they register.

use std::cell::Cell;
use std::ffi::c_char;

use super::call::{given, put, string, Out};
use super::launch::Sizes;
use super::module::image;
use crate::handle::Handle;
use crate::{lock, managed, program, Error};

/// How deep `<<<>>>` may nest, as it does when a kernel's argument comes from a function that
/// launches another.
const DEPTH: usize = 16;

/// What stands between `<<<` and `>>>`.
type Configuration = (Sizes, Sizes, usize, Handle);

thread_local! {
    /// A stack with no destructor, so that an `atexit` handler can launch too.
    static PENDING: [Cell<Option<Configuration>>; DEPTH] = const { [const { Cell::new(None) }; DEPTH] };
}

/// What clang wraps the fat binary in.
#[repr(C)]
struct Wrapper {
    magic: u32,
    version: u32,
    image: *const u8,
}

#[no_mangle]
unsafe extern "C" fn __cudaRegisterFatBinary(wrapper: &Wrapper) -> Handle {
    // SAFETY: The image is in the object that registers it, which unregisters it before it goes.
    program::register(unsafe { image(wrapper.image) }.unwrap_or_default())
}

#[no_mangle]
extern "C" fn __cudaRegisterFatBinaryEnd(_: Handle) {}

#[no_mangle]
extern "C" fn __cudaUnregisterFatBinary(binary: Handle) {
    // In a forked child, a thread that no longer exists may hold the tables' locks.
    if !crate::device::is_inherited() {
        _ = program::unregister(binary);
    }
}

entries! {
    fn __cudaRegisterFunction(_, binary: Handle, stub: usize, name: *const c_char) {
        // SAFETY: By the contract.
        program::register_kernel(binary, stub, unsafe { string(name) }?.to_string_lossy().into())
    }

    fn __vnpuManagedSection(_, start: usize, end: usize) {
        *lock(&managed::SECTION) = start..end;
        Ok(())
    }

    fn __cudaRegisterVar(_, binary: Handle, shadow: usize, name: *const c_char) {
        // SAFETY: By the contract.
        unsafe { program::register_variable(binary, shadow, string(name)?.to_string_lossy().into()) }
    }

    fn __cudaPushCallConfiguration + _ptsz(call, grid: Sizes, block: Sizes, shared: usize, stream: Handle) {
        PENDING.with(|stack| {
            let top = given(stack.iter().find(|place| place.get().is_none()))?;
            top.set(Some((grid, block, shared, call.resolve(stream))));
            Ok(())
        })
    }

    fn __cudaPopCallConfiguration(_, grid: Out<Sizes>, block: Out<Sizes>, shared: Out<usize>, stream: Out<Handle>) {
        // clang's stub goes on to launch whatever this returns, and an empty grid makes that fail.
        let top = PENDING.with(|stack| stack.iter().rev().find_map(Cell::take));
        let sizes = top.unwrap_or((Sizes([0; 3]), Sizes([0; 3]), 0, 0));
        put(grid, sizes.0).and(put(block, sizes.1)).and(put(shared, sizes.2)).and(put(stream, sizes.3))?;
        top.map(drop).ok_or(Error::MissingConfiguration)
    }

    fn cudaGetSymbolAddress(call, address: Out<u64>, symbol: usize) {
        put(address, program::variable(&call.context()?, symbol)?.0)
    }

    fn cudaGetSymbolSize(call, size: Out<usize>, symbol: usize) {
        put(size, program::variable(&call.context()?, symbol)?.1)
    }
}
