// SPDX-License-Identifier: MIT

//! A compiled kernel, and how its arguments become a launch descriptor and an argument bank.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize};
use vnpu_hw::isa::{self, Instruction, LaunchWord, Operand};
use vnpu_hw::launch::Launch;

use crate::lower::DYNAMIC_SHARED_ALIGN;
use crate::notes::Notes;
use crate::{Error, Place};

/// What a parameter is declared to hold. CUDA C declares even its pointers as values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ParameterKind {
    /// Any bytes.
    Value,
    /// The address of global or constant memory.
    Global,
    /// The address of shared memory that the launch sets aside: OpenCL's `local`.
    Shared,
}

/// A kernel's parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parameter {
    /// Where it is in the argument bank.
    pub offset: u32,
    /// Its size.
    pub bytes: u32,
    /// What it holds.
    pub kind: ParameterKind,
}

/// What a launch passes for a parameter.
#[derive(Clone, Copy, Debug)]
pub enum Argument<'a> {
    /// The bytes of a value or of a device address.
    Bytes(&'a [u8]),
    /// This many bytes of shared memory, for a [`ParameterKind::Shared`].
    Shared(u32),
}

/// The shape of a launch. It is also libvnpu's `struct vnpu_geometry`.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Geometry {
    /// Blocks in the grid, in x, y and z.
    pub grid: [u32; 3],
    /// Threads in a block, in x, y and z.
    pub block: [u32; 3],
    /// The size of the kernel's `extern __shared__` array.
    pub shared_bytes: u32,
    /// OpenCL's number of dimensions.
    pub dimensions: u32,
    /// OpenCL's global offset.
    pub offset: [u64; 3],
    /// The address of a zeroed [log](crate::printf) for `printf` and `assert`, aligned to 8. With
    /// zero, `printf` fails, and `assert` only traps.
    pub log: u64,
}

impl Geometry {
    /// A row of `blocks`, each a row of `threads`.
    pub fn linear(blocks: u32, threads: u32) -> Self {
        Self {
            grid: [blocks, 1, 1],
            block: [threads, 1, 1],
            dimensions: 1,
            ..Self::default()
        }
    }

    /// What the launch's environment tells OpenCL's built-in functions.
    fn environment(&self) -> [u32; 8] {
        let [x, y, z] = self.offset;
        let pairs = [x, y, z, self.log & !7 | u64::from(self.dimensions & 3)];
        std::array::from_fn(|word| (pairs[word / 2] >> (word % 2 * 32)) as u32)
    }

    /// Threads in a block. Saturates.
    pub fn threads(&self) -> u32 {
        self.block.into_iter().fold(1, u32::saturating_mul)
    }
}

/// Native code, and what a launch has to know of it. It prints as assembly.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Kernel {
    /// The name in the PTX.
    pub name: String,
    /// The instructions.
    pub code: Vec<u64>,
    /// The constant pool.
    pub constants: Vec<u32>,
    /// Registers of each thread.
    pub registers: u32,
    /// Shared memory of each block, before what a launch adds.
    pub shared_bytes: u32,
    /// Local memory of each thread.
    pub local_bytes: u32,
    /// The parameters, in order.
    pub parameters: Vec<Parameter>,
    /// The largest block that the source allows.
    pub max_threads: Option<u32>,
    /// The only block that the source allows.
    pub required_block: Option<[u32; 3]>,
    /// The source line of each instruction. Empty if the bundle has none.
    #[serde(deserialize_with = "or_default")]
    pub places: Vec<Place>,
    /// What the checker needs. A bundle does not hold these.
    #[serde(skip)]
    pub notes: Notes,
}

/// Reads a field that may be missing from the end of an encoded [`Kernel`].
fn or_default<'de, D, T>(from: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Ok(T::deserialize(from).unwrap_or_default())
}

/// The name that a C++ function had before it was mangled, if it is outside any namespace.
pub(crate) fn plain_name(name: &str) -> &str {
    let demangled = name.strip_prefix("_Z").and_then(|rest| {
        let (length, rest) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit())?);
        rest.get(..length.parse().ok()?)
    });
    demangled.unwrap_or(name)
}

impl Kernel {
    /// The name in the source.
    pub fn plain_name(&self) -> &str {
        plain_name(&self.name)
    }

    /// Whether it may call `printf` or `assert`, and so needs a [log](Geometry::log). Finding out
    /// reads all its code.
    pub fn uses_log(&self) -> bool {
        let Operand(high_word) = Operand::launch(LaunchWord::Environment, 7);
        let reads_it = |instruction: Instruction| {
            let widths = instruction
                .opcode()?
                .form()
                .widths(instruction.modifier())?;
            (0..4).find(|&field| {
                let Operand(first) = instruction.operand(field);
                (first..first + u16::from(widths[field])).contains(&high_word)
            })
        };
        self.code
            .iter()
            .any(|&word| reads_it(Instruction(word)).is_some())
    }

    /// What belongs at the descriptor's `code`.
    pub fn image(&self) -> Vec<u8> {
        let code = self.code.iter().flat_map(|word| word.to_le_bytes());
        code.chain(self.constants.iter().flat_map(|word| word.to_le_bytes()))
            .collect()
    }

    /// A descriptor, and the argument bank. The caller places the bank, the [image](Self::image),
    /// the module's variables and `local_bytes` for each thread, and fills in their addresses.
    pub fn launch(
        &self,
        geometry: &Geometry,
        arguments: &[Argument<'_>],
    ) -> Result<(Launch, Vec<u8>), Error> {
        self.describe(geometry, arguments)
            .map_err(|reason| Error::Launch {
                kernel: self.plain_name().into(),
                reason,
            })
    }

    fn describe(
        &self,
        geometry: &Geometry,
        arguments: &[Argument<'_>],
    ) -> Result<(Launch, Vec<u8>), String> {
        if arguments.len() != self.parameters.len() {
            return Err(format!(
                "it takes {} arguments, not {}",
                self.parameters.len(),
                arguments.len()
            ));
        } else if let Some(block) = self.required_block.filter(|&block| block != geometry.block) {
            return Err(format!("its blocks must be {block:?}"));
        } else if let Some(most) = self.max_threads.filter(|&most| most < geometry.threads()) {
            return Err(format!("its blocks have at most {most} threads"));
        }

        let mut bank = Vec::new();
        let mut shared_bytes = u64::from(self.shared_bytes) + u64::from(geometry.shared_bytes);
        for (index, (parameter, argument)) in self.parameters.iter().zip(arguments).enumerate() {
            let offset = shared_bytes.next_multiple_of(DYNAMIC_SHARED_ALIGN.into());
            let bytes = match (*argument, parameter.kind == ParameterKind::Shared) {
                (Argument::Bytes(bytes), false) => bytes,
                (Argument::Shared(bytes), true) => {
                    shared_bytes = offset + u64::from(bytes);
                    &offset.to_le_bytes()[..]
                }
                (_, true) => {
                    return Err(format!("argument {index} must be a size of shared memory"))
                }
                (_, false) => return Err(format!("argument {index} cannot be shared memory")),
            };
            if bytes.len() != parameter.bytes as usize {
                return Err(format!(
                    "argument {index} has {} bytes, not {}",
                    parameter.bytes,
                    bytes.len()
                ));
            }
            bank.resize(
                parameter.offset.min(isa::MAX_ARGUMENT_WORDS * 4) as usize,
                0,
            );
            bank.extend(bytes);
        }
        bank.resize(bank.len().next_multiple_of(4), 0);

        let launch = Launch {
            grid: geometry.grid,
            block: geometry.block,
            registers: self.registers,
            shared_bytes: shared_bytes.try_into().unwrap_or(u32::MAX),
            instructions: self.code.len() as u32,
            constants: self.constants.len() as u32,
            argument_words: (bank.len() / 4) as u32,
            version: isa::VERSION,
            environment: geometry.environment(),
            ..Launch::default()
        };
        launch.check().map_err(|unfit| unfit.to_string())?;
        Ok((launch, bank))
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "kernel {}: {} registers, {} shared bytes, {} local bytes",
            self.name, self.registers, self.shared_bytes, self.local_bytes
        )?;
        for (index, parameter) in self.parameters.iter().enumerate() {
            let (word, byte) = (parameter.offset / 4, parameter.offset % 4);
            let within = if byte == 0 {
                String::new()
            } else {
                format!(" + {byte}")
            };
            writeln!(
                f,
                "  a{word}{within}: argument {index}, {} bytes",
                parameter.bytes
            )?;
        }
        for (index, constant) in self.constants.iter().enumerate() {
            writeln!(f, "  c{index} = {constant:#x}")?;
        }
        for (index, &word) in self.code.iter().enumerate() {
            writeln!(f, "{index:5}  {word:016x}  {}", Instruction(word))?;
        }
        Ok(())
    }
}
