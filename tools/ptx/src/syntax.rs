// SPDX-License-Identifier: MIT

//! The syntax tree of a PTX module. Names borrow from the source text.

use std::collections::{BTreeSet, HashMap, HashSet};

use vnpu_hw::isa::Number;

use crate::{Place, Refusal};

/// How the bits of a value are meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Bits,
    Unsigned,
    Signed,
    /// `f32` and `f64`.
    Float,
    /// `f16` or `bf16`; with 32 bits, a pair of them.
    Half(Number),
    Predicate,
}

/// A scalar type, such as `.s32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Type {
    pub kind: Kind,
    pub bits: u32,
}

impl Type {
    pub const PREDICATE: Self = Self::new(Kind::Predicate, 32);
    pub const F32: Self = Self::new(Kind::Float, 32);
    pub const U32: Self = Self::new(Kind::Unsigned, 32);

    pub const fn new(kind: Kind, bits: u32) -> Self {
        Self { kind, bits }
    }

    /// The type with this name, which has no leading dot.
    pub fn parse(name: &str) -> Option<Self> {
        let (kind, bits) = match name.split_at_checked(1)? {
            ("p", "red") => return Some(Self::PREDICATE),
            ("f", "16") => (Kind::Half(Number::F16), "16"),
            ("f", "16x2") => (Kind::Half(Number::F16), "32"),
            ("b", "f16") => (Kind::Half(Number::Bf16), "16"),
            ("b", "f16x2") => (Kind::Half(Number::Bf16), "32"),
            ("b", bits) => (Kind::Bits, bits),
            ("u", bits) => (Kind::Unsigned, bits),
            ("s", bits) => (Kind::Signed, bits),
            ("f", bits @ ("32" | "64")) => (Kind::Float, bits),
            _ => return None,
        };
        let bits = bits.parse().ok()?;
        matches!(bits, 8 | 16 | 32 | 64).then_some(Self { kind, bits })
    }

    pub fn bytes(self) -> u32 {
        self.bits / 8
    }

    pub fn words(self) -> usize {
        self.bits.div_ceil(32) as usize
    }

    /// Whether it is a floating-point type, of any size.
    pub fn is_real(self) -> bool {
        matches!(self.kind, Kind::Float | Kind::Half(_))
    }

    pub fn is_pair(self) -> bool {
        matches!((self.kind, self.bits), (Kind::Half(_), 32))
    }

    pub fn is_signed(self) -> bool {
        self.kind == Kind::Signed
    }
}

/// Where a variable lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    /// `.global` and `.const`, which the chip does not tell apart.
    Global,
    Shared,
    Local,
    Param,
}

impl Space {
    /// The space with this name, which has no leading dot.
    pub fn parse(name: &str) -> Option<Self> {
        match name {
            "global" | "const" => Some(Self::Global),
            "shared" => Some(Self::Shared),
            "local" => Some(Self::Local),
            "param" => Some(Self::Param),
            _ => None,
        }
    }
}

#[derive(Debug)]
pub struct Variable<'a> {
    pub line: u32,
    pub name: &'a str,
    pub space: Space,
    pub element: Type,
    pub is_array: bool,
    pub is_external: bool,
    /// Whether it is declared `.const`.
    pub is_constant: bool,
    /// Whether it is a function's parameter that is declared `.reg`.
    pub is_register: bool,
    pub bytes: u32,
    pub align: u32,
    /// The space that a kernel's parameter is declared to point into.
    pub points_to: Option<Space>,
    /// The alignment that it declares for what it points to.
    pub target_align: u32,
    pub initial: Vec<Operand<'a>>,
}

impl Variable<'_> {
    pub fn words(&self) -> usize {
        self.bytes.div_ceil(4) as usize
    }
}

#[derive(Debug)]
pub enum Operand<'a> {
    /// A register, label or function, or the address of a variable plus an offset.
    Name(&'a str, i64),
    /// `a[n]`: the address of an array's element.
    Element(&'a str, u32),
    /// `!p`.
    Not(&'a str),
    Integer(i64),
    Single(f32),
    Double(f64),
    /// `[x]`.
    Memory(Box<Operand<'a>>),
    /// `{x, y}` or `(x, y)`.
    List(Vec<Operand<'a>>),
    /// `d|p`.
    Both(Box<[Operand<'a>; 2]>),
}

impl<'a> Operand<'a> {
    fn name(&self) -> Option<&'a str> {
        match *self {
            Self::Name(name, _) => Some(name),
            _ => None,
        }
    }

    /// The bits of a literal as a value of type `ty`.
    pub fn literal(&self, ty: Type) -> Option<u64> {
        Some(match (self, ty.kind, ty.bits) {
            (&Self::Integer(n), Kind::Predicate, _) => u64::from(n != 0).wrapping_neg(),
            (&Self::Integer(n), Kind::Float, 32) => (n as f32).to_bits().into(),
            (&Self::Integer(n), Kind::Float, 64) => (n as f64).to_bits(),
            (&Self::Integer(n), ..) => n as u64,
            (&Self::Single(x), _, 32) => x.to_bits().into(),
            (&Self::Single(x), _, 64) => f64::from(x).to_bits(),
            (&Self::Double(x), _, 32) => (x as f32).to_bits().into(),
            (&Self::Double(x), _, 64) => x.to_bits(),
            _ => return None,
        })
    }
}

#[derive(Debug)]
pub struct Instruction<'a> {
    pub line: u32,
    pub place: Place,
    pub guard: Option<Operand<'a>>,
    /// The opcode with all its modifiers, such as `ld.global.f32`.
    pub name: &'a str,
    pub operands: Vec<Operand<'a>>,
}

/// What a call names as its function.
#[derive(Clone, Copy)]
pub enum Target<'a> {
    Named(&'a str),
    /// The register that holds its address.
    Pointer(&'a Operand<'a>),
}

/// The operands of a `call`.
pub struct CallSite<'a> {
    pub results: &'a [Operand<'a>],
    pub target: Target<'a>,
    pub arguments: &'a [Operand<'a>],
}

impl<'a> CallSite<'a> {
    /// Those of `instruction`, if it is a well-formed call.
    pub fn of(instruction: &'a Instruction<'a>) -> Option<Self> {
        let list = |operands: &'a [Operand<'a>]| match operands {
            [Operand::List(items), rest @ ..] => (&items[..], rest),
            _ => (&[][..], operands),
        };
        let (results, rest) = list(&instruction.operands);
        let (target, rest) = rest.split_first().filter(|_| instruction.is_call())?;
        let (arguments, prototype) = list(rest);
        let target = match (target, prototype) {
            (Operand::Name(name, 0), []) => Target::Named(name),
            (pointer, [_]) => Target::Pointer(pointer),
            _ => return None,
        };
        Some(Self {
            results,
            target,
            arguments,
        })
    }

    /// Whether `function` has as many parameters and results as the call.
    pub fn suits(&self, function: &Function<'_>) -> bool {
        (self.results.len(), self.arguments.len())
            == (function.results.len(), function.parameters.len())
    }
}

impl Instruction<'_> {
    pub fn is_call(&self) -> bool {
        matches!(self.name, "call" | "call.uni")
    }
}

#[derive(Debug)]
pub enum Statement<'a> {
    Scope(Vec<Statement<'a>>),
    Label(&'a str),
    /// The text of a `.pragma`, without its quotes.
    Pragma(&'a str),
    /// A name for the labels that `brx.idx` chooses among.
    Targets(&'a str, Vec<Operand<'a>>),
    /// One register, or with a count, that many whose names end in their number.
    Registers(Type, &'a str, Option<u32>),
    Variable(Variable<'a>),
    Instruction(Instruction<'a>),
}

#[derive(Debug, Default)]
pub struct Function<'a> {
    pub line: u32,
    pub name: &'a str,
    pub is_kernel: bool,
    pub results: Vec<Variable<'a>>,
    pub parameters: Vec<Variable<'a>>,
    pub max_threads: Option<u32>,
    pub required_block: Option<[u32; 3]>,
    pub max_registers: Option<u32>,
    pub body: Vec<Statement<'a>>,
    /// Why the parser could not take it. That spoils only the kernels that use it.
    pub refusal: Option<Refusal>,
}

impl<'a> Function<'a> {
    /// Its instructions, in all scopes.
    pub fn instructions(&self) -> impl Iterator<Item = &Instruction<'a>> {
        let mut scopes = vec![self.body.iter()];
        std::iter::from_fn(move || loop {
            match scopes.last_mut()?.next() {
                Some(Statement::Instruction(instruction)) => return Some(instruction),
                Some(Statement::Scope(inner)) => scopes.push(inner.iter()),
                Some(_) => {}
                None => _ = scopes.pop(),
            }
        })
    }

    /// The names that are whole operands of its instructions, apart from calls. A function or a
    /// parameter that is among them has its address taken.
    pub fn names(&self) -> impl Iterator<Item = &'a str> + '_ {
        let others = self.instructions().filter(|it| !it.is_call());
        others.flat_map(|it| &it.operands).filter_map(Operand::name)
    }
}

/// The variables and the functions that have a body.
#[derive(Debug, Default)]
pub struct Module<'a> {
    /// Whether its target has `texmode_independent`, which clang sets for OpenCL C alone.
    pub is_opencl: bool,
    pub variables: Vec<Variable<'a>>,
    pub functions: Vec<Function<'a>>,
    /// The place of each name in `variables`, and in `functions`.
    pub variable_places: HashMap<&'a str, usize>,
    pub function_places: HashMap<&'a str, usize>,
    /// The functions that are declared with no body.
    pub declared: HashSet<&'a str>,
    /// The places of the functions whose addresses are taken.
    pub pointed_to: BTreeSet<usize>,
}

impl<'a> Module<'a> {
    pub fn variable(&self, name: &str) -> Option<&Variable<'a>> {
        Some(&self.variables[*self.variable_places.get(name)?])
    }

    pub fn function(&self, name: &str) -> Option<&Function<'a>> {
        Some(&self.functions[*self.function_places.get(name)?])
    }

    /// The address of a function. Each kernel has its own copy of the code, and yet a pointer must
    /// mean the same in all of them, so this is a number that stands for the function. It is even,
    /// because C++ marks pointers to virtual members with the lowest bit.
    pub fn function_address(&self, name: &str) -> Option<u32> {
        match self.function_places.get(name) {
            Some(&place) => Some((place as u32 + 1) * 16),
            // Such as `__cxa_pure_virtual`. A call of this address traps.
            None => self.declared.contains(name).then_some(8),
        }
    }

    /// Fills in `pointed_to`, once all else is there.
    pub fn find_pointers(&mut self) {
        let initial = self.variables.iter().flat_map(|variable| &variable.initial);
        let names = self.functions.iter().flat_map(Function::names);
        let names = names.chain(initial.filter_map(Operand::name));
        let places = names.filter_map(|name| self.function_places.get(name).copied());
        self.pointed_to = places.filter(|&at| !self.functions[at].is_kernel).collect();
    }
}
