// SPDX-License-Identifier: MIT

//! Lays out a module's global and constant variables, which all its kernels share.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use crate::syntax::{Module, Operand, Space};
use crate::Refusal;

const PAGE: u32 = vnpu_hw::address::PAGE_SIZE as u32;

/// A global or constant variable.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Symbol {
    /// Its name in the PTX.
    pub name: String,
    /// Where it is among the module's variables.
    pub offset: u32,
    /// Its size.
    pub bytes: u32,
    /// Its first bytes. The rest are zero.
    initial: Vec<u8>,
    /// Where in `initial` there is an offset among the variables that is to become an address.
    pointers: Vec<u32>,
}

impl Symbol {
    /// The variable's first bytes, if the module's variables are at `base`. The rest are zero.
    pub fn initial(&self, base: u64) -> Vec<u8> {
        let mut bytes = self.initial.clone();
        for &at in &self.pointers {
            if let Some(pointer) = bytes
                .get_mut(at as usize..)
                .and_then(<[u8]>::first_chunk_mut)
            {
                *pointer = u64::from_le_bytes(*pointer)
                    .wrapping_add(base)
                    .to_le_bytes();
            }
        }
        bytes.truncate(self.bytes as usize);
        bytes
    }
}

pub(crate) fn lay_out(module: &Module<'_>) -> Result<Vec<Symbol>, Refusal> {
    let variables = module.variables.iter();
    let variables =
        variables.filter(|variable| variable.space == Space::Global && !variable.is_external);
    let mut symbols = Vec::new();
    let (mut offsets, mut end) = (HashMap::new(), 0u32);
    for variable in variables.clone() {
        let offset = end.next_multiple_of(variable.align);
        // A variable that asks for a page's alignment has its pages to itself.
        let unit = if variable.align < PAGE { 1 } else { PAGE };
        end = offset.saturating_add(variable.bytes.div_ceil(unit).saturating_mul(unit));
        if end > 1 << 31 {
            let reason = "the module's variables are larger than 2 GiB";
            return Err(Refusal::new(variable.line, variable.name, reason));
        }
        offsets.insert(variable.name, offset);
        symbols.push(Symbol {
            name: variable.name.into(),
            offset,
            bytes: variable.bytes,
            initial: Vec::new(),
            pointers: Vec::new(),
        });
    }
    for (index, variable) in variables.enumerate() {
        let size = variable.element.bytes() as usize;
        for item in &variable.initial {
            let bits = match *item {
                Operand::Name(name, offset) if size == 8 => match offsets.get(name) {
                    Some(&target) => {
                        let at = symbols[index].initial.len() as u32;
                        symbols[index].pointers.push(at);
                        Some(u64::from(target).wrapping_add_signed(offset))
                    }
                    None => module.function_address(name).map(u64::from),
                },
                _ => item.literal(variable.element),
            };
            let reason = "an initial value must be a number, a function or a global variable";
            let bits = bits.ok_or_else(|| Refusal::new(variable.line, variable.name, reason))?;
            symbols[index].initial.extend(&bits.to_le_bytes()[..size]);
        }
    }
    Ok(symbols)
}
