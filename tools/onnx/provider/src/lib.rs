// SPDX-License-Identifier: MIT

//! An ONNX Runtime plug-in execution provider over any [`Device`]. A `cdylib` becomes one by
//! naming its device in [`export_provider!`].
//!
//! ONNX Runtime calls inwards in this order: `factory` lists the devices, `provider` claims and
//! compiles nodes that `import` has read, `memory` moves tensors, and `kernel` runs.

mod abi;
mod call;
mod context;
mod factory;
mod heap;
mod import;
mod kernel;
mod memory;
mod options;
mod provider;
mod terminate;

use vnpu_graph::{Device, Error};

pub use abi::{Handle, Status};
use factory::Factory;

/// The body of the entry point `CreateEpFactories`.
///
/// # Safety
///
/// The arguments are those that ONNX Runtime passed to that entry point.
pub unsafe fn create_factories<D: Device>(
    base: Handle,
    out: *mut Handle,
    capacity: usize,
    count: *mut usize,
) -> Status {
    // SAFETY: `base` is ONNX Runtime's, `out` has room for `capacity`, and `count` is writable.
    unsafe {
        let connected = abi::connect(&*base.cast());
        call::answer(|| {
            if !connected || capacity == 0 {
                return Err(Error::new("the plug-in needs ONNX Runtime 1.24 or later"));
            }
            out.write(Factory::<D>::create()?);
            count.write(1);
            Ok(())
        })
    }
}

/// The body of the entry point `ReleaseEpFactory`.
///
/// # Safety
///
/// `factory` came from `create_factories::<D>`, and is not used again.
pub unsafe fn release_factory<D: Device>(factory: Handle) -> Status {
    // SAFETY: By the caller's promise.
    unsafe { call::take_back::<Factory<D>>(factory) };
    std::ptr::null_mut()
}

/// Defines the two entry points that ONNX Runtime looks for, for the given [`Device`].
#[macro_export]
macro_rules! export_provider {
    ($device:ty) => {
        #[no_mangle]
        unsafe extern "C" fn CreateEpFactories(
            _name: $crate::Handle,
            base: $crate::Handle,
            _logger: $crate::Handle,
            out: *mut $crate::Handle,
            capacity: usize,
            count: *mut usize,
        ) -> $crate::Status {
            // SAFETY: Only ONNX Runtime calls this.
            unsafe { $crate::create_factories::<$device>(base, out, capacity, count) }
        }

        #[no_mangle]
        unsafe extern "C" fn ReleaseEpFactory(factory: $crate::Handle) -> $crate::Status {
            // SAFETY: Only ONNX Runtime calls this, once for each factory.
            unsafe { $crate::release_factory::<$device>(factory) }
        }
    };
}
