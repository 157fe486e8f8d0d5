// SPDX-License-Identifier: MIT

//! `__managed__` variables. The pages of such a variable's host shadow are its only storage: each
//! context maps them over the variable's place in its module.

use std::collections::BTreeMap;
use std::ops::Range;
use std::ptr;
use std::sync::Mutex;

use vnpu_ptx::Symbol;

use crate::memory::{self, Kind};
use crate::module::{self, Module};
use crate::{lock, Error, Result};

/// Where the object that is registering its variables has the managed ones.
pub static SECTION: Mutex<Range<usize>> = Mutex::new(0..0);
/// The size of each variable, by the address of its shadow.
static SIZES: Mutex<BTreeMap<usize, usize>> = Mutex::new(BTreeMap::new());

pub struct Variable {
    /// Valid for the variable's size, as long as this value lives.
    shadow: usize,
    symbol: Symbol,
}

/// Whether the program has any managed variable.
pub fn exist() -> bool {
    !lock(&SIZES).is_empty()
}

/// The shadow of the managed variable that `address` points into, or just past.
pub fn holding(address: usize) -> Option<usize> {
    let sizes = lock(&SIZES);
    let (&shadow, &size) = sizes.range(..=address).next_back()?;
    (address - shadow <= size).then_some(shadow)
}

impl Variable {
    /// The variable `name` of the fat binary `image`, if it is managed. It gets its initial value.
    ///
    /// # Safety
    ///
    /// `shadow` is the address of its host shadow, which outlives the result.
    pub unsafe fn new(image: &[u8], shadow: usize, name: &str) -> Result<Option<Self>> {
        if !lock(&SECTION).contains(&shadow) {
            return Ok(None);
        }
        let bundle = module::decode(image)?;
        let symbol = bundle.symbols().iter().find(|symbol| symbol.name == name);
        let symbol = symbol.ok_or(Error::InvalidSymbol)?.clone();
        lock(&SIZES).insert(shadow, symbol.bytes as usize);
        let variable = Self { shadow, symbol };
        variable.store(0, &variable.symbol.initial(0));
        Ok(Some(variable))
    }

    fn pointer(&self) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.shadow)
    }

    /// Writes the part at `offset` of what [`Symbol::initial`] has given.
    fn store(&self, offset: usize, initial: &[u8]) {
        // SAFETY: An initial value is no larger than its variable.
        unsafe {
            self.pointer()
                .add(offset)
                .copy_from(initial.as_ptr(), initial.len())
        };
    }

    /// Completes each initial pointer to another variable, unless the program has replaced it. The
    /// address is known only once the module's variables are at `base`.
    fn relocate(&self, base: u64) {
        let (before, after) = (self.symbol.initial(0), self.symbol.initial(base));
        let words = before
            .as_chunks::<8>()
            .0
            .iter()
            .zip(after.as_chunks::<8>().0);
        for (index, (before, after)) in words.enumerate().filter(|(_, (old, new))| old != new) {
            // SAFETY: The word is within the initial value, and so within the variable.
            if unsafe { self.pointer().cast::<[u8; 8]>().add(index).read() } == *before {
                self.store(index * 8, after);
            }
        }
    }

    /// Makes the shadow the variable's storage in `module`, which has just been loaded.
    pub fn share(&self, module: &Module) -> Result {
        let (context, name) = (&module.context, &self.symbol.name);
        let (buffer, offset) = context.convert(module.loaded.variable(name))?;
        self.relocate(buffer.address());
        // SAFETY: The shadow is valid, and a program keeps its objects loaded while their kernels run.
        context.convert(unsafe { module.loaded.share_variable(name, self.pointer()) })?;
        let (start, size) = (self.shadow as u64, self.symbol.bytes as usize);
        memory::add(
            context,
            Kind::ManagedVariable,
            start,
            (buffer.clone(), offset),
            size,
        );
        Ok(())
    }
}

impl Drop for Variable {
    fn drop(&mut self) {
        lock(&SIZES).remove(&self.shadow);
        memory::remove(self.shadow as u64, &[Kind::ManagedVariable]);
    }
}
