// SPDX-License-Identifier: MIT

//! The driver API's modules.

use std::ffi::{c_char, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use libvnpu::Bundle;
use vnpu_ptx::fatbin;

use super::call::{array, offer, put, put_with, string, Out};
use crate::handle::Handle;
use crate::module::{Module, MODULES};
use crate::{Error, Result};

/// The module at `start`, whose size the API does not pass: a fat binary states its own, and PTX
/// ends with a NUL.
///
/// # Safety
///
/// `start` is null, or a string or a fat binary that stays as it is for `'a`.
pub unsafe fn image<'a>(start: *const u8) -> Result<&'a [u8]> {
    // SAFETY: A fat binary's mark ends with a NUL too. The caller vouches for the bytes after it.
    unsafe {
        let text = string(start.cast())?;
        if text == fatbin::MARK {
            let header = start.cast::<[u8; fatbin::HEADER]>().read();
            return array(start, fatbin::size(&header));
        } else if Bundle::is_bundle(text.to_bytes()) {
            let reason =
                "a bundle of `vnpu cc` does not state its size, so load it with cuModuleLoad";
            return Err(Error::InvalidKernelImage.because(reason));
        }
        Ok(text.to_bytes())
    }
}

entries! {
    // The options of the `Ex` form only tune a compiler, or ask for its log.
    fn cuModuleLoadData | cuModuleLoadDataEx | cuModuleLoadFatBinary(call, module: Out<Handle>, start: *const u8) {
        // SAFETY: By the contract.
        let (context, image) = (call.context()?, unsafe { image(start) }?);
        put_with(module, || Ok(MODULES.add(Module::load(&context, image)?)))
    }

    fn cuModuleLoad(call, module: Out<Handle>, path: *const c_char) {
        // SAFETY: By the contract.
        let path = Path::new(OsStr::from_bytes(unsafe { string(path) }?.to_bytes()));
        let context = call.context()?;
        let unreadable = |error| Error::FileNotFound.because(format_args!("cannot read {}: {error}", path.display()));
        let image = std::fs::read(path).map_err(unreadable)?;
        put_with(module, || Ok(MODULES.add(Module::load(&context, &image)?)))
    }

    // Launches that are under way keep their code and the variables.
    fn cuModuleUnload(_, module: Handle) {
        MODULES.remove(module).map(drop)
    }

    fn cuModuleGetFunction(_, function: Out<Handle>, module: Handle, name: *const c_char) {
        // SAFETY: By the contract.
        let name = unsafe { string(name) }?.to_string_lossy();
        put_with(function, || Ok(MODULES.get(module)?.function(&name)?.handle))
    }

    fn cuModuleGetGlobal_v2(_, address: Out<u64>, size: Out<usize>, module: Handle, name: *const c_char) {
        // SAFETY: By the contract.
        let name = unsafe { string(name) }?.to_string_lossy();
        let found = MODULES.get(module)?.variable(&name).ok_or(Error::SymbolNotFound)?;
        offer(address, found.0);
        offer(size, found.1);
        Ok(())
    }

    // `CU_MODULE_LAZY_LOADING`.
    fn cuModuleGetLoadingMode(_, mode: Out<u32>) {
        put(mode, 2)
    }
}
