// SPDX-License-Identifier: GPL-2.0

//! The platform device behind which a soft chip sits.
//!
//! Runtimes recognise an NPU by the sysfs files `vendor` and `device` of its parent. A platform
//! device has none, so this adds them, with the PCI function's IDs.

use accel::bindings;
use core::ptr::{self, NonNull};
use kernel::{error::to_result, prelude::*};
use vnpu_hw::regs;

/// A C structure that the driver core only reads.
#[repr(transparent)]
struct Constant<T>(T);

// SAFETY: Nothing changes it, and its pointers lead to other constants.
unsafe impl<T> Sync for Constant<T> {}

/// # Safety
///
/// `page` must be the buffer that sysfs gave.
unsafe extern "C" fn show<const ID: u16>(
    _dev: *mut bindings::device,
    _attribute: *mut bindings::device_attribute,
    page: *mut c_char,
) -> isize {
    // SAFETY: As the caller promises, and the format takes one integer.
    unsafe { bindings::sysfs_emit(page, c"0x%04x\n".as_char_ptr(), c_uint::from(ID)) as isize }
}

const fn id_file<const ID: u16>(name: &'static CStr) -> Constant<bindings::device_attribute> {
    let mut file: bindings::device_attribute = pin_init::zeroed();
    file.attr.name = kernel::str::as_char_ptr_in_const_context(name);
    file.attr.mode = 0o444;
    file.__bindgen_anon_1.show = Some(show::<ID>);
    Constant(file)
}

static VENDOR: Constant<bindings::device_attribute> = id_file::<{ regs::PCI_VENDOR }>(c"vendor");
static DEVICE: Constant<bindings::device_attribute> = id_file::<{ regs::PCI_DEVICE }>(c"device");
static FILES: Constant<[*const bindings::attribute; 3]> =
    Constant([&VENDOR.0.attr, &DEVICE.0.attr, ptr::null()]);
static GROUP: Constant<bindings::attribute_group> = {
    let mut group: bindings::attribute_group = pin_init::zeroed();
    group.__bindgen_anon_2.attrs_const = FILES.0.as_ptr();
    Constant(group)
};
static GROUPS: Constant<[*const bindings::attribute_group; 2]> = Constant([&GROUP.0, ptr::null()]);

/// A registered platform device. Dropping it unbinds its driver and removes it.
///
/// # Invariants
///
/// The device has been added, and this holds the reference from its allocation.
pub struct Slot(NonNull<bindings::platform_device>);

// SAFETY: Any thread may unregister a device.
unsafe impl Send for Slot {}
// SAFETY: A shared reference can do nothing.
unsafe impl Sync for Slot {}

impl Slot {
    /// Adds the device `name.index`, which the platform driver called `name` binds.
    pub fn new(name: &CStr, index: u16) -> Result<Self> {
        // SAFETY: `name` is a string, which is copied.
        let raw = unsafe { bindings::platform_device_alloc(name.as_char_ptr(), index.into()) };
        let device = NonNull::new(raw).ok_or(ENOMEM)?;
        // SAFETY: Nobody else knows the device before it is added. If that fails, this drops the
        // only reference.
        unsafe {
            (*raw).dev.groups = GROUPS.0.as_ptr().cast_mut();
            to_result(bindings::platform_device_add(raw))
                .inspect_err(|_| bindings::platform_device_put(raw))?;
        }
        Ok(Self(device))
    }

    /// Whether a driver has taken the device.
    pub fn is_bound(&self) -> bool {
        // SAFETY: The device is valid, and the function wants its lock held.
        unsafe {
            let dev = &raw mut (*self.0.as_ptr()).dev;
            bindings::mutex_lock(&raw mut (*dev).mutex);
            let bound = bindings::device_is_bound(dev);
            bindings::mutex_unlock(&raw mut (*dev).mutex);
            bound
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        // SAFETY: By the invariants.
        unsafe { bindings::platform_device_unregister(self.0.as_ptr()) };
    }
}
