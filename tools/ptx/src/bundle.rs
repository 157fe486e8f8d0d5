// SPDX-License-Identifier: MIT

//! The bundle: a module's PTX and variables, and each kernel's native code.
//!
//! A file is [`MAGIC`], the format's version as two bytes, and a [`Bundle`] in postcard's
//! encoding. Native code is opaque to that format, so a bundle outlives the instruction set.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};
use vnpu_hw::isa;
use vnpu_hw::launch::registers_for;

use crate::kernel::plain_name;
use crate::source::Source;
use crate::{data, lines, Cache, Error, Kernel, Place, Refusal, SourceLine, Symbol};

const MAGIC: &[u8] = b"\x7fVNPUK";
const FORMAT: u16 = 1;

/// A compiled module.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Bundle {
    /// The version of the instruction set that the native code is for.
    pub version: u32,
    ptx: String,
    symbols: Vec<Symbol>,
    /// Each kernel's name, and its encoded [`Kernel`]. One that was refused, or has not been
    /// compiled, has no bytes.
    kernels: Vec<(String, Vec<u8>)>,
    /// The place of each name in `kernels`.
    #[serde(skip)]
    places: OnceLock<HashMap<String, usize>>,
    /// The PTX, parsed when it is first needed.
    #[serde(skip)]
    source: OnceLock<Result<Arc<Source>, Refusal>>,
}

pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_allocvec(value).expect("plain data can be encoded")
}

impl Bundle {
    /// Compiles every kernel of a module, each with no more than `max_registers` if that is given.
    ///
    /// It fails only for a fault outside all functions. A kernel that is refused spoils only
    /// itself, and is among the [`refusals`](Self::refusals).
    pub fn compile(ptx: &str, max_registers: Option<u32>) -> Result<Self, Refusal> {
        let mut bundle = Self::from_ptx(ptx)?;
        let source = bundle.source()?.clone();
        for (name, native) in &mut bundle.kernels {
            if let Ok(kernel) = source.compile(name, max_registers) {
                *native = encode(&kernel);
            }
        }
        Ok(bundle)
    }

    /// Reads a module, and compiles none of its kernels until it is asked for.
    pub fn from_ptx(ptx: &str) -> Result<Self, Refusal> {
        let mut source = Source::parse(ptx)?;
        let symbols = data::lay_out(source.module())?;
        source.place(&symbols);
        let kernels = source.module().functions.iter().filter(|it| it.is_kernel);
        Ok(Self {
            version: isa::VERSION,
            ptx: ptx.into(),
            symbols,
            kernels: kernels.map(|it| (it.name.into(), Vec::new())).collect(),
            places: OnceLock::new(),
            source: Ok(Arc::new(source)).into(),
        })
    }

    /// The name of each kernel that the compiler does not take, and why. Finding out compiles
    /// those that have no native code.
    pub fn refusals(&self) -> impl Iterator<Item = (&str, Refusal)> {
        let uncompiled = self.kernels.iter().filter(|(_, native)| native.is_empty());
        uncompiled.filter_map(|(name, _)| {
            let kernel = self.source().and_then(|source| source.compile(name, None));
            Some((name.as_str(), kernel.err()?))
        })
    }

    /// The bundle if none of its kernels is refused, or else the first refusal.
    pub fn complete(self) -> Result<Self, Refusal> {
        let first = self.refusals().next().map(|(_, refusal)| refusal);
        first.map_or(Ok(self), Err)
    }

    fn source(&self) -> Result<&Arc<Source>, Refusal> {
        let parse = || {
            let mut source = Source::parse(&self.ptx)?;
            source.place(&self.symbols);
            Ok(Arc::new(source))
        };
        let source = self.source.get_or_init(parse);
        source.as_ref().map_err(Refusal::clone)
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

    /// The file, line and text at one of a kernel's [places](Kernel::places). It reads all the PTX.
    pub fn source_line(&self, place: Place) -> Option<SourceLine> {
        lines::describe(self.ptx(), place)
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
    /// If it has no native code for this version of the chip, or that has too many registers for
    /// such a block, it is compiled from the PTX, or taken from `cache` if that was done before.
    pub fn kernel(&self, name: &str, threads: u32, cache: &Cache) -> Result<Kernel, Error> {
        let (name, native) = self.find(name)?;
        let limit = registers_for(threads);
        if self.version == isa::VERSION && !native.is_empty() {
            let kernel: Kernel = postcard::from_bytes(native)
                .map_err(|_| Error::Bundle(format!("the code of `{name}` is damaged")))?;
            if kernel.registers <= limit {
                return Ok(kernel);
            }
        }

        let source = self.source()?;
        let key = encode(&(isa::VERSION, source.digest(), name, limit));
        if let Some(kernel) = cache
            .get(&key)
            .and_then(|bytes| postcard::from_bytes(&bytes).ok())
        {
            return Ok(kernel);
        }
        let kernel = source.compile(name, Some(limit))?;
        cache.put(&key, &encode(&kernel));
        Ok(kernel)
    }

    /// Does [`Bundle::kernel`], but always compiles the PTX, and gives the kernel
    /// [notes](crate::notes).
    pub fn kernel_for_checking(
        &self,
        name: &str,
        threads: u32,
        cache: &Cache,
    ) -> Result<Kernel, Error> {
        let (source, name, limit) = (self.source()?, &self.find(name)?.0, registers_for(threads));
        let key = encode(&("checked", source.digest(), name, limit));
        if let Some(Ok((kernel, notes))) = cache.get(&key).map(|it| postcard::from_bytes(&it)) {
            return Ok(Kernel { notes, ..kernel });
        }
        let kernel = source.compile_as(name, Some(limit), true)?;
        cache.put(&key, &encode(&(&kernel, &kernel.notes)));
        Ok(kernel)
    }

    fn find(&self, name: &str) -> Result<&(String, Vec<u8>), Error> {
        let places = || self.names().map(String::from).zip(0..).collect();
        if let Some(&place) = self.places.get_or_init(places).get(name) {
            return Ok(&self.kernels[place]);
        }
        let mut plain = self
            .kernels
            .iter()
            .filter(|(known, _)| plain_name(known) == name);
        let only = plain.next().filter(|_| plain.next().is_none());
        only.ok_or_else(|| Error::Name {
            name: name.into(),
            known: self.names().map(Into::into).collect(),
        })
    }
}
