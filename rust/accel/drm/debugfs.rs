// SPDX-License-Identifier: GPL-2.0

//! Text files in a device's own debugfs folder, which `kernel::debugfs` cannot reach.

use super::{Device, Driver, Registration};
use crate::bindings;
use kernel::{error::from_result, prelude::*, seq_file::SeqFile, uaccess::UserSlice};

/// The longest write that a file takes.
const MAX_WRITE: usize = 256;

/// One file.
pub struct Entry<T: Driver> {
    /// Its name.
    pub name: &'static CStr,
    /// Prints its content.
    pub show: fn(&Device<T>, &SeqFile),
    /// Gets the text of each write, without white space at its ends. `None` for a read-only file.
    pub store: Option<fn(&Device<T>, &str) -> Result>,
}

/// Makes the driver's files. DRM removes them, and waits for their users, when it is unplugged.
pub(super) fn create<T: Driver>(registration: &Registration<T>) {
    let dev = registration.device().as_raw();
    for entry in T::DEBUGFS {
        let mode = if entry.store.is_some() { 0o600 } else { 0o400 };
        // SAFETY: The folder exists while the device is registered. The callbacks get the pointers
        // that they expect: the entry is static, and the device outlives the file.
        unsafe {
            bindings::debugfs_create_file_with_aux(
                entry.name.as_char_ptr(),
                mode,
                (*dev).debugfs_root,
                dev.cast(),
                core::ptr::from_ref(entry).cast(),
                const { &Entry::<T>::FOPS },
            );
        }
    }
}

impl<T: Driver> Entry<T> {
    const FOPS: bindings::file_operations = bindings::file_operations {
        owner: kernel::module::this_module::<T::Module>().as_ptr(),
        open: Some(Self::open_callback),
        read: Some(bindings::seq_read),
        write: Some(Self::write_callback),
        llseek: Some(bindings::seq_lseek),
        release: Some(bindings::single_release),
        ..pin_init::zeroed()
    };

    /// # Safety
    ///
    /// `file` was made by [`create`] for `T`, and debugfs is in one of its operations for `'a`.
    unsafe fn of<'a>(file: *const bindings::file) -> (&'a Self, &'a Device<T>) {
        // SAFETY: `create` stored these pointers, and the file's removal waits for the operation.
        unsafe {
            let entry = &*bindings::debugfs_get_aux(file).cast();
            (entry, Device::from_raw((*(*file).f_inode).i_private.cast()))
        }
    }

    /// # Safety
    ///
    /// `file` is being opened.
    unsafe extern "C" fn open_callback(
        _inode: *mut bindings::inode,
        file: *mut bindings::file,
    ) -> c_int {
        // SAFETY: The file is being opened, and `FOPS` has the matching operations.
        unsafe { bindings::single_open(file, Some(Self::show_callback), core::ptr::null_mut()) }
    }

    /// # Safety
    ///
    /// `out` belongs to a file that `open_callback` opened, which is being read.
    unsafe extern "C" fn show_callback(out: *mut bindings::seq_file, _: *mut c_void) -> c_int {
        // SAFETY: By the function's contract.
        let ((entry, dev), out) = unsafe { (Self::of((*out).file), SeqFile::from_raw(out)) };
        (entry.show)(dev, out);
        0
    }

    /// # Safety
    ///
    /// `file` was opened by `open_callback`, and is being written.
    unsafe extern "C" fn write_callback(
        file: *mut bindings::file,
        text: *const c_char,
        len: usize,
        _position: *mut bindings::loff_t,
    ) -> isize {
        // SAFETY: By the function's contract.
        let (entry, dev) = unsafe { Self::of(file) };
        from_result(|| {
            let store = entry.store.ok_or(EPERM)?;
            let mut buffer = [0; MAX_WRITE];
            let buffer = buffer.get_mut(..len).ok_or(E2BIG)?;
            let text = UserPtr::from_ptr(text.cast_mut().cast());
            UserSlice::new(text, len).reader().read_slice(buffer)?;
            store(dev, core::str::from_utf8(buffer)?.trim())?;
            Ok(len as isize)
        })
    }
}
