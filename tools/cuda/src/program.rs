// SPDX-License-Identifier: MIT

//! The kernels and variables that are built into the program.
//!
//! Before `main`, each .cu file's object registers its fat binary, and the host address that stands
//! for each kernel and variable in it. The binary is loaded into a context when that first uses it.

use std::sync::{Arc, Mutex};

use crate::context::Context;
use crate::handle::{Handle, Table};
use crate::module::{Function, Module};
use crate::{lock, managed, Error, Result};

static BINARIES: Table<Binary> = Table::new(Error::InvalidKernelImage);
/// By their host addresses.
static KERNELS: Table<Entity> = Table::new(Error::InvalidDeviceFunction);
static VARIABLES: Table<Entity> = Table::new(Error::InvalidSymbol);

struct Binary {
    /// Valid until the binary is unregistered.
    image: &'static [u8],
    managed: Mutex<Vec<managed::Variable>>,
    /// One for each context that has used it.
    modules: Mutex<Vec<Arc<Module>>>,
}

/// A kernel or a variable.
struct Entity {
    binary: Arc<Binary>,
    /// Its name in the PTX.
    name: String,
}

impl Binary {
    fn module(&self, context: &Arc<Context>) -> Result<Arc<Module>> {
        let mut modules = lock(&self.modules);
        if let Some(module) = modules.iter().find(|module| module.context.is(context)) {
            return Ok(module.clone());
        }
        let module = Arc::new(Module::load(context, self.image)?);
        lock(&self.managed)
            .iter()
            .try_for_each(|it| it.share(&module))?;
        modules.push(module.clone());
        Ok(module)
    }
}

pub fn register(image: &'static [u8]) -> Handle {
    BINARIES.add(Binary {
        image,
        managed: Mutex::default(),
        modules: Mutex::default(),
    })
}

pub fn register_kernel(binary: Handle, address: usize, name: String) -> Result {
    KERNELS.insert(
        address,
        Entity {
            binary: BINARIES.get(binary)?,
            name,
        }
        .into(),
    );
    Ok(())
}

/// # Safety
///
/// `address` is that of the variable's host shadow, which lasts until the binary is unregistered.
pub unsafe fn register_variable(binary: Handle, address: usize, name: String) -> Result {
    let binary = BINARIES.get(binary)?;
    // SAFETY: The caller vouches for the shadow.
    lock(&binary.managed).extend(unsafe { managed::Variable::new(binary.image, address, &name) }?);
    VARIABLES.insert(address, Entity { binary, name }.into());
    Ok(())
}

pub fn unregister(binary: Handle) -> Result {
    let binary = BINARIES.remove(binary)?;
    for table in [&KERNELS, &VARIABLES] {
        table.remove_all(|entity| Arc::ptr_eq(&entity.binary, &binary));
    }
    Ok(())
}

pub fn forget_context(context: &Context) {
    for binary in BINARIES.all() {
        lock(&binary.modules).retain(|module| !module.context.is(context));
    }
}

/// Loads each binary that has managed variables, since any call may be given a pointer to one.
pub fn load_managed(context: &Arc<Context>) -> Result {
    if !managed::exist() {
        return Ok(());
    }
    let binaries = BINARIES.all();
    let mut wanted = binaries
        .iter()
        .filter(|binary| !lock(&binary.managed).is_empty());
    wanted.try_for_each(|binary| binary.module(context).map(drop))
}

/// The kernel whose host stub is at `address`.
pub fn function(context: &Arc<Context>, address: usize) -> Result<Arc<Function>> {
    let kernel = KERNELS.get(address)?;
    kernel.binary.module(context)?.function(&kernel.name)
}

/// The device address and the size of the variable whose host shadow is at `address`.
pub fn variable(context: &Arc<Context>, address: usize) -> Result<(u64, usize)> {
    let variable = VARIABLES.get(address)?;
    let found = variable.binary.module(context)?.variable(&variable.name);
    found.ok_or(Error::InvalidSymbol)
}

/// Turns each word of a kernel's `arguments` that points into a managed variable into the address
/// that the chip knows it by.
pub fn translate_pointers(context: &Arc<Context>, arguments: &mut [u8]) -> Result {
    if !managed::exist() {
        return Ok(());
    }
    for word in arguments.as_chunks_mut().0 {
        let address = usize::from_le_bytes(*word);
        if let Some(shadow) = managed::holding(address) {
            *word = (variable(context, shadow)?.0 + (address - shadow) as u64).to_le_bytes();
        }
    }
    Ok(())
}
