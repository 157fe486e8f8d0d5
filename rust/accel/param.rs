// SPDX-License-Identifier: GPL-2.0

//! Module parameters that hold text, which `module!` cannot declare.
//!
//! # Examples
//!
//! `LocalModule` is the type that `module!` declares.
//!
//! ```
//! accel::text_parameters! {
//!     static OPTIONS for crate::LocalModule {
//!         mode: "fast or safe",
//!     }
//! }
//!
//! fn is_fast() -> Result<bool> {
//!     let mode = OPTIONS.first().ok_or(EINVAL)?.value()?;
//!     Ok(mode.to_bytes() == b"fast")
//! }
//! ```

use crate::bindings;
use core::{cell::UnsafeCell, ptr};
use kernel::{prelude::*, str::CString};

/// A parameter declared by [`text_parameters!`](crate::text_parameters).
///
/// # Invariants
///
/// `value` is null or a string. It changes only under the parameter lock of `module`.
pub struct Text {
    name: &'static CStr,
    module: &'static ThisModule,
    value: UnsafeCell<*const c_char>,
}

// SAFETY: `value` is read only under the lock that it changes under.
unsafe impl Sync for Text {}

/// An entry of a module's `__param` section.
#[doc(hidden)]
#[repr(transparent)]
pub struct Entry(bindings::kernel_param);

// SAFETY: Only the module loader uses it.
unsafe impl Sync for Entry {}

impl Text {
    #[doc(hidden)]
    pub const fn new(name: &'static CStr, module: &'static ThisModule) -> Self {
        Self {
            name,
            module,
            value: UnsafeCell::new(ptr::null()),
        }
    }

    #[doc(hidden)]
    pub const fn entry(&'static self) -> Entry {
        Entry(bindings::kernel_param {
            name: kernel::str::as_char_ptr_in_const_context(self.name),
            mod_: self.module.as_ptr(),
            ops: &raw const bindings::param_ops_charp,
            perm: 0o644,
            level: -1,
            flags: 0,
            __bindgen_anon_1: bindings::kernel_param__bindgen_ty_1 {
                arg: self.value.get().cast(),
            },
        })
    }

    /// Its name.
    pub fn name(&self) -> &'static CStr {
        self.name
    }

    /// A copy of what the user gave, at load or since then through sysfs. Empty if nothing.
    pub fn value(&self) -> Result<CString> {
        // SAFETY: The module is running this code, and by the invariants the lock keeps the string.
        unsafe {
            bindings::kernel_param_lock(self.module.as_ptr());
            let value = *self.value.get();
            let copy = CString::try_from(match value.is_null() {
                true => c"",
                false => CStr::from_char_ptr(value),
            });
            bindings::kernel_param_unlock(self.module.as_ptr());
            Ok(copy?)
        }
    }
}

/// `text` as an array, for the `.modinfo` section.
#[doc(hidden)]
pub const fn bytes<const N: usize>(text: &str) -> [u8; N] {
    match text.as_bytes().first_chunk() {
        Some(bytes) => *bytes,
        None => [0; N],
    }
}

/// Declares text parameters of the module `$module`, as a slice of [`Text`]s.
#[macro_export]
macro_rules! text_parameters {
    (static $list:ident for $module:ty { $($name:ident: $description:literal,)* }) => {
        static $list: &[&$crate::param::Text] = &[$({
            static TEXT: $crate::param::Text = $crate::param::Text::new(
                ::kernel::c_str!(stringify!($name)),
                ::kernel::module::this_module::<$module>(),
            );

            #[used(compiler)]
            #[link_section = "__param"]
            static ENTRY: $crate::param::Entry = TEXT.entry();

            const INFO: &str = concat!("parm=", stringify!($name), ":", $description, "\0");

            #[used(compiler)]
            #[link_section = ".modinfo"]
            static MODINFO: [u8; INFO.len()] = $crate::param::bytes(INFO);

            &TEXT
        }),*];
    };
}
