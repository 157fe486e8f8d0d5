// SPDX-License-Identifier: MIT

//! The bundle: a module's PTX and variables, and each kernel's native code.
//!
//! A file is [`MAGIC`], the format's version as two bytes, and a [`Bundle`] in postcard's
//! encoding. Native code is opaque to that format, so a bundle outlives the instruction set.

use serde::{Deserialize, Serialize};
use vnpu_hw::isa;
use vnpu_hw::launch::registers_for;

use crate::kernel::plain_name;
use crate::{compile, data, parse, Cache, Error, Kernel, Refusal, Symbol};

const MAGIC: &[u8] = b"\x7fVNPUK";
const FORMAT: u16 = 1;

/// A compiled module.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Bundle {
    /// The version of the instruction set that the native code is for.
    pub version: u32,
    ptx: String,
    symbols: Vec<Symbol>,
    /// Each kernel's name, and its encoded [`Kernel`].
    kernels: Vec<(String, Vec<u8>)>,
}

pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_allocvec(value).expect("plain data can be encoded")
}

impl Bundle {
    /// Compiles every kernel of a module, each with no more than `max_registers` if that is given.
    pub fn compile(ptx: &str, max_registers: Option<u32>) -> Result<Self, Refusal> {
        let module = parse::parse(ptx)?;
        let symbols = data::lay_out(&module)?;
        let mut kernels = Vec::new();
        for function in module
            .functions
            .iter()
            .filter(|function| function.is_kernel)
        {
            let kernel = compile(&module, &symbols, function, max_registers)?;
            kernels.push((function.name.into(), encode(&kernel)));
        }
        Ok(Self {
            version: isa::VERSION,
            ptx: ptx.into(),
            symbols,
            kernels,
        })
    }

    /// Whether `bytes` start as a bundle does.
    pub fn is_bundle(bytes: &[u8]) -> bool {
        bytes.starts_with(MAGIC)
    }

    /// Reads a bundle. No kernel is decoded or compiled until it is asked for.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        let header = bytes
            .strip_prefix(MAGIC)
            .and_then(<[u8]>::split_first_chunk);
        match header.map(|(format, body)| (u16::from_le_bytes(*format), body)) {
            Some((FORMAT, body)) => postcard::from_bytes(body)
                .map_err(|_| Error::Bundle("the bundle is cut short or damaged".into())),
            Some((other, _)) => Err(Error::Bundle(format!(
                "the bundle has format {other}, and this vnpu reads {FORMAT}; compile it again"
            ))),
            None => Err(Error::Bundle(
                "not a bundle; make one with `vnpu cc`".into(),
            )),
        }
    }

    /// The bundle as a file.
    pub fn to_bytes(&self) -> Vec<u8> {
        [MAGIC, &FORMAT.to_le_bytes(), &encode(self)].concat()
    }

    /// The module's PTX.
    pub fn ptx(&self) -> &str {
        &self.ptx
    }

    /// The module's global and constant variables.
    pub fn symbols(&self) -> &[Symbol] {
        &self.symbols
    }

    /// The size of all the module's variables.
    pub fn data_bytes(&self) -> u64 {
        let ends = self
            .symbols
            .iter()
            .map(|symbol| u64::from(symbol.offset) + u64::from(symbol.bytes));
        ends.max().unwrap_or(0)
    }

    /// The names of the kernels, as they are in the PTX.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.kernels.iter().map(|(name, _)| name.as_str())
    }

    /// The kernel with this name in the PTX or in the source, fit to run in blocks of `threads`.
    ///
    /// If its native code is for another version of the chip, or has too many registers for such
    /// a block, it is compiled from the PTX, or taken from `cache` if that was done before.
    pub fn kernel(&self, name: &str, threads: u32, cache: &Cache) -> Result<Kernel, Error> {
        let (name, native) = self.find(name)?;
        let limit = registers_for(threads);
        if self.version == isa::VERSION {
            let kernel: Kernel = postcard::from_bytes(native)
                .map_err(|_| Error::Bundle(format!("the code of `{name}` is damaged")))?;
            if kernel.registers <= limit {
                return Ok(kernel);
            }
        }

        let key = encode(&(isa::VERSION, &self.ptx, name, limit));
        if let Some(kernel) = cache
            .get(&key)
            .and_then(|bytes| postcard::from_bytes(&bytes).ok())
        {
            return Ok(kernel);
        }
        let module = parse::parse(&self.ptx)?;
        let function = module
            .functions
            .iter()
            .find(|function| function.name == name);
        let function = function.ok_or_else(|| Error::Bundle(format!("the PTX lacks `{name}`")))?;
        let kernel = compile(&module, &self.symbols, function, Some(limit))?;
        cache.put(&key, &encode(&kernel));
        Ok(kernel)
    }

    fn find(&self, name: &str) -> Result<&(String, Vec<u8>), Error> {
        let exact = self.kernels.iter().find(|(known, _)| known == name);
        let mut plain = self
            .kernels
            .iter()
            .filter(|(known, _)| plain_name(known) == name);
        let only = plain.next().filter(|_| plain.next().is_none());
        exact.or(only).ok_or_else(|| Error::Name {
            name: name.into(),
            known: self.names().map(Into::into).collect(),
        })
    }
}
