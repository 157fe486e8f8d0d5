// SPDX-License-Identifier: GPL-2.0

//! Module parameters that hold text, which `module!` cannot declare.

use crate::bindings;
use core::{cell::UnsafeCell, ptr};
use kernel::prelude::*;

/// A parameter declared by [`text_parameters!`](crate::text_parameters).
///
/// # Invariants
///
/// `value` is null or a string. The kernel sets it before the module's init and frees it after its
/// exit; it has no file in sysfs through which it could change between.
pub struct Text {
    name: &'static CStr,
    value: UnsafeCell<*const c_char>,
}

// SAFETY: By the invariants, nothing changes while the module's code runs.
unsafe impl Sync for Text {}

/// An entry of a module's `__param` section.
#[doc(hidden)]
#[repr(transparent)]
pub struct Entry(bindings::kernel_param);

// SAFETY: Only the module loader uses it.
unsafe impl Sync for Entry {}

impl Text {
    #[doc(hidden)]
    pub const fn new(name: &'static CStr) -> Self {
        Self {
            name,
            value: UnsafeCell::new(ptr::null()),
        }
    }

    #[doc(hidden)]
    pub const fn entry(&'static self, module: &ThisModule) -> Entry {
        Entry(bindings::kernel_param {
            name: kernel::str::as_char_ptr_in_const_context(self.name),
            mod_: module.as_ptr(),
            ops: &raw const bindings::param_ops_charp,
            perm: 0,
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

    /// What the user gave, if anything.
    pub fn value(&self) -> Option<&CStr> {
        // SAFETY: By the invariants.
        unsafe {
            let value = *self.value.get();
            (!value.is_null()).then(|| CStr::from_char_ptr(value))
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
///
/// ```ignore
/// accel::text_parameters! {
///     static OPTIONS for MyModule {
///         mode: "fast or safe",
///     }
/// }
/// ```
#[macro_export]
macro_rules! text_parameters {
    (static $list:ident for $module:ty { $($name:ident: $description:literal,)* }) => {
        static $list: &[&$crate::param::Text] = &[$({
            static TEXT: $crate::param::Text =
                $crate::param::Text::new(::kernel::c_str!(stringify!($name)));

            #[used(compiler)]
            #[link_section = "__param"]
            static ENTRY: $crate::param::Entry =
                TEXT.entry(::kernel::module::this_module::<$module>());

            const INFO: &str = concat!("parm=", stringify!($name), ":", $description, "\0");

            #[used(compiler)]
            #[link_section = ".modinfo"]
            static MODINFO: [u8; INFO.len()] = $crate::param::bytes(INFO);

            &TEXT
        }),*];
    };
}
