// SPDX-License-Identifier: MIT

//! CUDA's error codes, and which of them each of libvnpu's errors is.

use std::ffi::CStr;
use std::fmt::Display;
use std::io::{self, Write};

use libvnpu::{Cause, Trap};

/// What an error code is called.
pub struct Names {
    pub runtime: &'static CStr,
    /// `None` for a code that only the runtime API has.
    pub driver: Option<&'static CStr>,
    pub text: &'static CStr,
}

macro_rules! c_string {
    ($($part:expr),*) => {
        const {
            match CStr::from_bytes_with_nul(concat!($($part,)* "\0").as_bytes()) {
                Ok(string) => string,
                Err(_) => panic!("a name has a NUL in it"),
            }
        }
    };
}

macro_rules! errors {
    ($($row:ident($code:literal, $name:ident, $($driver:ident,)? $text:literal))*) => {
        /// `cudaError_t` and `CUresult`, apart from success.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[allow(dead_code, reason = "programs name codes that this library never gives")]
        #[allow(clippy::enum_variant_names, reason = "the names are CUDA's")]
        pub enum Error {
            $($name = $code,)*
        }

        /// The names of `code`, if it is success or an error.
        pub fn names(code: u32) -> Option<Names> {
            let (runtime, driver, text) = match code {
                0 => (c"cudaSuccess", Some(c"CUDA_SUCCESS"), c"no error"),
                $($code => (
                    c_string!("cudaError", stringify!($name)),
                    None$(.or(Some(c_string!("CUDA_ERROR_", stringify!($driver)))))?,
                    c_string!($text),
                ),)*
                _ => return None,
            };
            Some(Names { runtime, driver, text })
        }
    };
}

include!(concat!(env!("OUT_DIR"), "/errors.rs"));

impl Error {
    /// Prints `reason`, since CUDA has no way to return more than a code.
    pub fn because(self, reason: impl Display) -> Self {
        _ = writeln!(io::stderr(), "vnpu: {reason}");
        self
    }

    /// The code that the driver API gives.
    pub fn for_driver(self) -> Self {
        match names(self as u32).and_then(|names| names.driver) {
            Some(_) => self,
            None => Self::InvalidValue,
        }
    }

    pub fn of(error: &libvnpu::Error) -> Self {
        use libvnpu::Error::*;
        match error {
            _ if error.is_device_lost() => Self::DevicesUnavailable,
            Failed(failure) => Self::of_failure(failure),
            NoDevice(_) => Self::NoDevice,
            Open { .. } => Self::DevicesUnavailable,
            Invalid(_) | Command { .. } => Self::InvalidValue,
            MemoryLock { .. } => Self::MemoryAllocation,
            Refused { errno, .. } if matches!(*errno, libc::ENOMEM | libc::ENOSPC) => {
                Self::MemoryAllocation
            }
            Refused { errno, .. } if matches!(*errno, libc::EFAULT | libc::EINVAL) => {
                Self::InvalidValue
            }
            _ => Self::OperatingSystem,
        }
    }

    fn of_failure(failure: &libvnpu::Failure) -> Self {
        match failure.cause {
            Cause::ReadUnmapped | Cause::WriteUnmapped | Cause::WriteReadOnly => {
                Self::IllegalAddress
            }
            Cause::BadKernel => match failure.trap().unwrap_or(Trap::Requested) {
                Trap::SharedAddress | Trap::ArgumentAddress => Self::IllegalAddress,
                Trap::Misaligned => Self::MisalignedAddress,
                Trap::Jump => Self::InvalidPc,
                Trap::Opcode | Trap::Register | Trap::Barrier => Self::IllegalInstruction,
                _ => Self::LaunchFailure,
            },
            Cause::Timeout | Cause::Unresponsive => Self::LaunchTimeout,
            Cause::MemoryError => Self::ECCUncorrectable,
            Cause::NoMemory => Self::MemoryAllocation,
            _ => Self::LaunchFailure,
        }
    }
}
