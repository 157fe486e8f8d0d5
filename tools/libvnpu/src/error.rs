// SPDX-License-Identifier: MIT

//! Errors, each of which says what failed and what to do about it.

use std::{fmt, io, path::PathBuf};

use rustix::io::Errno;

use crate::{command, sys, Failure};

/// The result of a call into the library.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// There is nothing to open.
    #[error("found no vnpu device: {0}")]
    NoDevice(String),
    /// A node cannot be opened.
    #[error("cannot open {}: {reason}", path.display())]
    Open {
        /// The node.
        path: PathBuf,
        /// Why not, and what to do.
        reason: String,
    },
    /// An argument makes no sense.
    #[error("{0}")]
    Invalid(String),
    /// A command would be refused by the chip.
    #[error("command {index} is invalid: {reason}")]
    Command {
        /// Its position among the commands given.
        index: usize,
        /// What is wrong with it.
        reason: command::Invalid,
    },
    /// A job failed. Its queue takes no more work, but a new queue does.
    #[error("{0}")]
    Failed(Box<Failure>),
    /// The fence of an imported sync_file signalled with an error.
    #[error("the work behind a sync_file failed: {0}")]
    Fence(io::Error),
    /// The device was unplugged or unbound.
    #[error("the device is gone; open it again once it is back")]
    Gone,
    /// The driver's recovery gave up.
    #[error("the device is wedged; unbind and bind its driver, or reload the module")]
    Wedged,
    /// The driver takes no more work through this opening of the device.
    #[error("this client is shut out for hanging the device too often; open the device again")]
    ShutOut,
    /// The object was made before a `fork()`, and this is the child.
    #[error("a forked child cannot use its parent's objects; open the device again in the child")]
    Inherited,
    /// The process may pin no more memory.
    #[error(
        "cannot pin {size} bytes: the process would exceed its RLIMIT_MEMLOCK of {limit} bytes; \
         raise that with `ulimit -l`, or upload from ordinary memory"
    )]
    MemoryLock {
        /// The bytes asked for.
        size: usize,
        /// The limit on all that the process pins.
        limit: u64,
    },
    /// The kernel refused something else.
    #[error("cannot {action}: {reason}")]
    Refused {
        /// What was tried.
        action: String,
        /// Why it failed, in words.
        reason: String,
        /// The kernel's error number.
        errno: i32,
    },
}

impl Error {
    /// Whether this opening of the device is of no more use.
    pub fn is_device_lost(&self) -> bool {
        match self {
            Self::Gone | Self::Wedged | Self::ShutOut | Self::Inherited => true,
            Self::Failed(failure) => matches!(failure.cause, Cause::Wedged | Cause::Unplugged),
            _ => false,
        }
    }

    /// An error from a system call that has nothing to do with the driver.
    pub(crate) fn os(action: impl fmt::Display, error: impl Into<io::Error>) -> Self {
        let error = error.into();
        Self::Refused {
            action: action.to_string(),
            reason: error.to_string(),
            errno: error.raw_os_error().unwrap_or(Errno::IO.raw_os_error()),
        }
    }

    /// An error from the driver. `meanings` tells what errors mean for this ioctl in particular.
    pub(crate) fn driver(
        action: impl fmt::Display,
        errno: Errno,
        meanings: &[(Errno, &str)],
    ) -> Self {
        let meaning = meanings.iter().find(|(known, _)| *known == errno);
        let reason = match (meaning, errno) {
            (Some((_, reason)), _) => reason,
            (None, Errno::NODEV) => return Self::Gone,
            (None, Errno::IO) => return Self::Wedged,
            (None, Errno::PERM) => return Self::ShutOut,
            (None, Errno::NOMEM) => "the system or this cgroup is out of memory",
            (None, Errno::NOSPC | Errno::TOOBIG) => "that is past a limit that `vnpu info` shows",
            (None, _) => return Self::os(action, errno),
        };
        Self::Refused {
            action: action.to_string(),
            reason: reason.into(),
            errno: errno.raw_os_error(),
        }
    }

    /// An error from one of DRM's own ioctls.
    pub(crate) fn drm(action: &str, error: io::Error, meanings: &[(Errno, &str)]) -> Self {
        let errno = Errno::from_io_error(&error).unwrap_or(Errno::INVAL);
        Self::driver(action, errno, meanings)
    }
}

macro_rules! causes {
    ($($name:ident = $code:ident, $text:literal;)*) => {
        /// Why a job failed.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        #[repr(u32)]
        pub enum Cause {
            $(#[doc = concat!("The job failed because ", $text, ".")] $name = sys::$code,)*
        }

        impl Cause {
            /// A cause that is newer than the library counts as the device's own error.
            pub(crate) fn decode(code: u32) -> Self {
                match code {
                    $(sys::$code => Self::$name,)*
                    _ => Self::DeviceError,
                }
            }
        }

        impl fmt::Display for Cause {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(match self { $(Self::$name => $text,)* })
            }
        }
    };
}

causes! {
    ReadUnmapped = DRM_VNPU_CAUSE_READ_UNMAPPED, "it read an unmapped address";
    WriteUnmapped = DRM_VNPU_CAUSE_WRITE_UNMAPPED, "it wrote to an unmapped address";
    WriteReadOnly = DRM_VNPU_CAUSE_WRITE_READ_ONLY, "it wrote to a read-only address";
    BadCommand = DRM_VNPU_CAUSE_BAD_COMMAND, "a command is malformed, or not for its engine";
    BadKernel = DRM_VNPU_CAUSE_BAD_KERNEL, "a kernel is malformed, or did what it may not";
    Timeout = DRM_VNPU_CAUSE_TIMEOUT, "it hung, and timed out";
    Unresponsive = DRM_VNPU_CAUSE_UNRESPONSIVE, "it hung, and did not stop when asked";
    Dependency = DRM_VNPU_CAUSE_DEPENDENCY, "a job that it depends on failed";
    Reset = DRM_VNPU_CAUSE_RESET, "a reset lost its state";
    DeviceError = DRM_VNPU_CAUSE_DEVICE_ERROR, "the device reported an error of its own";
    Wedged = DRM_VNPU_CAUSE_WEDGED, "the device is wedged";
    Unplugged = DRM_VNPU_CAUSE_UNPLUGGED, "the device is gone";
    Cancelled = DRM_VNPU_CAUSE_CANCELLED, "it was cancelled";
    NoMemory = DRM_VNPU_CAUSE_NO_MEMORY, "there was no memory to serve its page fault";
    MemoryError = DRM_VNPU_CAUSE_MEMORY_ERROR, "one of its buffers has an uncorrectable memory error";
    LinkError = DRM_VNPU_CAUSE_LINK_ERROR, "the link to the device failed";
}
