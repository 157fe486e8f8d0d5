// SPDX-License-Identifier: MIT

//! A module that has been parsed, from which kernels are compiled one at a time. All work on the
//! whole module is done here once, so that each kernel costs only in step with its own size.

use std::collections::HashMap;

use sha2::{Digest, Sha256};

use crate::syntax::Module;
use crate::{compile, parse, Kernel, Refusal, Symbol};

self_cell::self_cell! {
    /// PTX, and the syntax tree that borrows from it.
    struct Parsed {
        owner: String,
        #[covariant]
        dependent: Module,
    }
    impl {Debug}
}

/// Where each global or constant variable is among the module's variables, by its name.
pub type Offsets = HashMap<String, u32>;

#[derive(Debug)]
pub struct Source {
    parsed: Parsed,
    digest: [u8; 32],
    offsets: Offsets,
}

impl Source {
    pub fn parse(ptx: &str) -> Result<Self, Refusal> {
        Ok(Self {
            parsed: Parsed::try_new(ptx.into(), |ptx| parse::parse(ptx))?,
            digest: Sha256::digest(ptx).into(),
            offsets: Offsets::new(),
        })
    }

    /// Takes note of where the variables are, which a stored bundle has settled already.
    pub fn place(&mut self, symbols: &[Symbol]) {
        let offsets = symbols.iter().map(|it| (it.name.clone(), it.offset));
        self.offsets = offsets.collect();
    }

    pub fn module(&self) -> &Module<'_> {
        self.parsed.borrow_dependent()
    }

    /// Tells this PTX from any other.
    pub fn digest(&self) -> &[u8; 32] {
        &self.digest
    }

    pub fn compile(&self, name: &str, max_registers: Option<u32>) -> Result<Kernel, Refusal> {
        self.compile_as(name, max_registers, false)
    }

    pub fn compile_as(
        &self,
        name: &str,
        max_registers: Option<u32>,
        is_for_checking: bool,
    ) -> Result<Kernel, Refusal> {
        let function = self.module().function(name);
        let function = function.ok_or_else(|| Refusal::new(1, name, "the PTX lacks the kernel"))?;
        compile(
            self.module(),
            &self.offsets,
            function,
            max_registers,
            is_for_checking,
        )
    }
}
