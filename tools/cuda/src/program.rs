// SPDX-License-Identifier: MIT

//! The kernels and variables that are built into the program.
//!
//! Before `main`, each .cu file's object registers its fat binary, and the host address that stands
//! for each kernel and variable in it. The binary is loaded into a context when that first uses it.

use std::sync::{Arc, Mutex};

use crate::context::Context;
use crate::handle::{Handle, Table};
use crate::module::{Function, Module};
use crate::{lock, Error, Result};

static BINARIES: Table<Binary> = Table::new(Error::InvalidKernelImage);
/// By their host addresses.
static KERNELS: Table<Entity> = Table::new(Error::InvalidDeviceFunction);
static VARIABLES: Table<Entity> = Table::new(Error::InvalidSymbol);

struct Binary {
    /// Valid until the binary is unregistered.
    image: &'static [u8],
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
        modules.push(module.clone());
        Ok(module)
    }
}

pub fn register(image: &'static [u8]) -> Handle {
    BINARIES.add(Binary {
        image,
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

pub fn register_variable(binary: Handle, address: usize, name: String) -> Result {
    VARIABLES.insert(
        address,
        Entity {
            binary: BINARIES.get(binary)?,
            name,
        }
        .into(),
    );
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
