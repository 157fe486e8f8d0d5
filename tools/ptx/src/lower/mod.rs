// SPDX-License-Identifier: MIT

//! Lowers one kernel from PTX to the working form: its scopes, control flow and calls.
//!
//! Calls are expanded in place. That gives registers to parameters, and keeps the order of
//! addresses in step with the order of execution, which is how a warp reconverges.

mod annotate;
mod build;
mod float;
mod integer;
mod memory;
mod operand;
mod order;
mod warp;

use std::collections::HashMap;

use vnpu_hw::isa::{Opcode, MAX_ARGUMENT_WORDS};
use vnpu_hw::launch::MAX_SHARED_BYTES;

use crate::ir::{Op, Program, Value, Words};
use crate::notes::{self, Note};
use crate::source::Offsets;
use crate::syntax::{
    Function, Instruction, Kind, Module, Operand, Space, Statement, Type, Variable,
};
use crate::{Parameter, ParameterKind, Place, Refusal};

/// Bounds on what expanding calls can make of a small module.
const MAX_STATEMENTS: usize = 1 << 20;
const MAX_CALL_DEPTH: usize = 64;
pub const MAX_FRAME_BYTES: u32 = 512 << 10;
const MAX_CALL_PARAMETER_BYTES: u32 = 64 << 10;
/// Dynamic shared memory starts at a multiple of this, the size of OpenCL's largest type.
pub const DYNAMIC_SHARED_ALIGN: u32 = 128;

/// Why an instruction cannot be lowered. Its line and name are added by the caller.
type Lowered<T = ()> = Result<T, String>;

fn unsupported<T>() -> Lowered<T> {
    Err("the instruction is not supported".into())
}

/// What a name stands for.
#[derive(Clone, Copy)]
enum Binding {
    Register(Words),
    /// A read-only register, such as `%tid.x`.
    Special(Words),
    Label(usize),
    /// A variable at an offset in its space. [`Space::Param`] is the argument bank.
    Memory(Space, u32),
    DynamicShared,
    /// A parameter of a call, held in `words` variables from `first` on.
    Passed {
        first: u32,
        words: u32,
    },
}

#[derive(Default)]
struct Scope<'a> {
    names: HashMap<&'a str, Binding>,
    /// Declarations such as `%r<40>`, whose registers are made when first named.
    families: HashMap<&'a str, (Type, u32)>,
}

/// A function whose body is being expanded.
struct Call<'a> {
    name: &'a str,
    scopes: Vec<Scope<'a>>,
    /// The block that `ret` goes to.
    after: usize,
}

struct Lowering<'a> {
    module: &'a Module<'a>,
    offsets: &'a Offsets,
    program: Program,
    /// The block that ops are added to.
    block: usize,
    /// The source line that ops are given.
    place: Place,
    call: Call<'a>,
    callers: Vec<&'a str>,
    statements: usize,
    argument_bytes: u32,
    frame: Words,
    /// The local memory of the calls in progress, and the largest alignment in it.
    frame_top: u32,
    frame_align: u32,
    /// The offsets of the shared variables seen so far, by line and name.
    shared: HashMap<(u32, &'a str), u32>,
    shared_bytes: u32,
    dynamic_shared: Value,
    /// The largest alignment of the external shared arrays seen so far, which all start together.
    dynamic_align: u32,
    /// Whether there may be constant memory outside the module's variables.
    has_constant_buffers: bool,
    /// The carry flag of `add.cc` and `sub.cc`.
    carry: Value,
    /// Only for a kernel that is to be checked, and the note for the ops that are being added.
    annotator: Option<annotate::Annotator<'a>>,
    note: Note,
}

/// A kernel in the working form, and what a launch has to know of it.
pub struct Output {
    pub program: Program,
    pub parameters: Vec<Parameter>,
    pub shared_bytes: u32,
    pub frame_align: u32,
    /// For a kernel that is to be checked, the variables that its notes name.
    pub variables: Option<Vec<notes::Variable>>,
}

pub fn lower<'a>(
    module: &'a Module<'a>,
    offsets: &'a Offsets,
    kernel: &'a Function<'a>,
    is_for_checking: bool,
) -> Result<Output, Refusal> {
    kernel.refusal.clone().map_or(Ok(()), Err)?;
    let mut program = Program::default();
    let (block, after) = (program.block(), program.block());
    let mut this = Lowering {
        module,
        offsets,
        block,
        place: Place::NONE,
        call: Call {
            name: kernel.name,
            scopes: vec![Scope::default()],
            after,
        },
        callers: Vec::new(),
        statements: 0,
        argument_bytes: 0,
        frame: program.frame_pointer(),
        frame_top: 0,
        frame_align: 16,
        shared: HashMap::new(),
        shared_bytes: 0,
        dynamic_shared: program.group(1)[0],
        dynamic_align: DYNAMIC_SHARED_ALIGN,
        has_constant_buffers: module.is_opencl
            || kernel.parameters.iter().any(|it| it.points_to.is_some()),
        carry: program.group(1)[0],
        annotator: is_for_checking.then(Default::default),
        note: Note::None,
        program,
    };

    let (mut parameters, mut end) = (Vec::new(), 0u32);
    for variable in &kernel.parameters {
        let offset = end.next_multiple_of(variable.align);
        end = offset + variable.bytes;
        if end > MAX_ARGUMENT_WORDS * 4 {
            let reason = format!(
                "a kernel has at most {} bytes of parameters",
                MAX_ARGUMENT_WORDS * 4
            );
            return Err(Refusal::new(variable.line, variable.name, reason));
        }
        if variable.points_to == Some(Space::Shared) && variable.target_align > DYNAMIC_SHARED_ALIGN
        {
            let reason = format!(
                "shared memory that is passed to a kernel is aligned to at most {DYNAMIC_SHARED_ALIGN}"
            );
            return Err(Refusal::new(variable.line, variable.name, reason));
        }
        this.bind(variable.name, Binding::Memory(Space::Param, offset));
        parameters.push(Parameter {
            offset,
            bytes: variable.bytes,
            kind: match variable.points_to {
                Some(Space::Shared) => ParameterKind::Shared,
                Some(_) => ParameterKind::Global,
                None => ParameterKind::Value,
            },
        });
    }
    this.argument_bytes = end;
    this.scope(&kernel.body)?;
    this.jump(after);

    let shared_bytes = this.shared_bytes.next_multiple_of(this.dynamic_align);
    let dynamic_shared = Op::mov(this.dynamic_shared, Value::Constant(shared_bytes));
    this.program.blocks[0].ops.insert(0, dynamic_shared);
    Ok(Output {
        program: this.program,
        parameters,
        shared_bytes,
        frame_align: this.frame_align,
        variables: this.annotator.map(|annotator| annotator.variables),
    })
}

/// The parts of an instruction's name after the first. Lowering must take them all.
struct Modifiers<'a>(Vec<&'a str>);

impl<'a> Modifiers<'a> {
    fn take_with<T>(&mut self, read: impl Fn(&'a str) -> Option<T>) -> Option<T> {
        let index = self.0.iter().position(|&part| read(part).is_some())?;
        read(self.0.remove(index))
    }

    fn take(&mut self, name: &str) -> bool {
        self.one_of(&[name]).is_some()
    }

    fn one_of(&mut self, names: &[&str]) -> Option<&'a str> {
        self.take_with(|part| names.contains(&part).then_some(part))
    }

    /// Takes modifiers that make no difference on this chip.
    fn ignore(&mut self, names: &[&str]) {
        self.0.retain(|part| !names.contains(part));
    }

    fn ty(&mut self) -> Lowered<Type> {
        self.take_with(Type::parse).map_or_else(unsupported, Ok)
    }
}

/// Exactly `N` operands.
fn exactly<'a, const N: usize>(operands: &'a [Operand<'a>]) -> Lowered<&'a [Operand<'a>; N]> {
    operands
        .try_into()
        .map_err(|_| format!("expected {N} operands, found {}", operands.len()))
}

/// Whether an instruction in `body` takes the address of the parameter `name`.
fn takes_address(body: &[Statement<'_>], name: &str) -> bool {
    let names_it = |operand: &Operand<'_>| matches!(operand, Operand::Name(n, _) if *n == name);
    body.iter().any(|statement| match statement {
        Statement::Scope(inner) => takes_address(inner, name),
        Statement::Instruction(instruction) => instruction.operands.iter().any(names_it),
        _ => false,
    })
}

impl<'a> Lowering<'a> {
    fn innermost(&mut self) -> &mut Scope<'a> {
        self.call
            .scopes
            .last_mut()
            .expect("a call has the scope of its parameters")
    }

    fn bind(&mut self, name: &'a str, binding: Binding) {
        self.innermost().names.insert(name, binding);
    }

    /// Ends the current block with a jump, and goes on in a block that nothing leads to yet.
    fn jump(&mut self, to: usize) {
        self.program.blocks[self.block].next = Some(to);
        self.block = self.program.block();
    }

    fn fall_into(&mut self, block: usize) {
        self.program.blocks[self.block].next = Some(block);
        self.block = block;
    }

    fn scope(&mut self, body: &'a [Statement<'a>]) -> Result<(), Refusal> {
        self.call.scopes.push(Scope::default());
        for statement in body {
            if let Statement::Label(name) = statement {
                let block = self.program.block();
                self.bind(name, Binding::Label(block));
            }
        }
        for statement in body {
            self.statements += 1;
            match *statement {
                Statement::Scope(ref inner) => self.scope(inner)?,
                Statement::Label(name) => {
                    if let Ok(Binding::Label(block)) = self.look_up(name) {
                        self.fall_into(block);
                    }
                }
                Statement::Registers(ty, name, Some(count)) => {
                    self.innermost().families.insert(name, (ty, count));
                }
                Statement::Registers(ty, name, None) => {
                    let words = self.program.group(ty.words());
                    self.bind(name, Binding::Register(words));
                }
                Statement::Variable(ref variable) => {
                    let refuse = |reason| Refusal::new(variable.line, variable.name, reason);
                    let binding = self.declare(variable).map_err(refuse)?;
                    self.bind(variable.name, binding);
                }
                Statement::Pragma(text) => self.note_pragma(text),
                Statement::Instruction(ref instruction) => self.guarded(instruction)?,
            }
        }
        self.call.scopes.pop();
        Ok(())
    }

    fn declare(&mut self, variable: &'a Variable<'a>) -> Lowered<Binding> {
        let binding = self.set_aside(variable)?;
        self.note_variable(variable, binding);
        Ok(binding)
    }

    fn set_aside(&mut self, variable: &'a Variable<'a>) -> Lowered<Binding> {
        match variable.space {
            Space::Global => {
                let offset = self.offsets.get(variable.name);
                let offset =
                    offset.ok_or(format!("the module does not define `{}`", variable.name))?;
                Ok(Binding::Memory(Space::Global, *offset))
            }
            Space::Shared if variable.is_external => {
                self.dynamic_align = self.dynamic_align.max(variable.align);
                Ok(Binding::DynamicShared)
            }
            Space::Shared => {
                let offset = self.shared_bytes.next_multiple_of(variable.align);
                let offset = *self
                    .shared
                    .entry((variable.line, variable.name))
                    .or_insert(offset);
                self.shared_bytes = self.shared_bytes.max(offset + variable.bytes);
                if self.shared_bytes > MAX_SHARED_BYTES {
                    return Err(format!(
                        "a block has at most {MAX_SHARED_BYTES} bytes of shared memory"
                    ));
                }
                Ok(Binding::Memory(Space::Shared, offset))
            }
            Space::Local => Ok(Binding::Memory(Space::Local, self.reserve_local(variable)?)),
            Space::Param if variable.bytes > MAX_CALL_PARAMETER_BYTES => Err(format!(
                "a parameter has at most {MAX_CALL_PARAMETER_BYTES} bytes"
            )),
            Space::Param => {
                let (first, words) = (self.program.groups.len() as u32, variable.bytes.div_ceil(4));
                self.statements += words as usize;
                for _ in 0..words {
                    let word = self.program.group(1)[0];
                    if variable.is_array {
                        // It may be filled a byte at a time, which reads it.
                        self.push(Op::mov(word, Value::ZERO));
                    }
                }
                Ok(Binding::Passed { first, words })
            }
        }
    }

    fn reserve_local(&mut self, variable: &Variable<'_>) -> Lowered<u32> {
        let offset = self.frame_top.next_multiple_of(variable.align.max(4));
        self.note_variable(variable, Binding::Memory(Space::Local, offset));
        self.frame_top = offset + variable.bytes.next_multiple_of(4);
        self.frame_align = self.frame_align.max(variable.align);
        self.program.frame_bytes = self.program.frame_bytes.max(self.frame_top);
        if self.frame_top > MAX_FRAME_BYTES {
            return Err(format!(
                "a thread has at most {MAX_FRAME_BYTES} bytes of local memory"
            ));
        }
        Ok(offset)
    }

    fn guarded(&mut self, instruction: &'a Instruction<'a>) -> Result<(), Refusal> {
        let refuse = |reason| Refusal::new(instruction.line, instruction.name, reason);
        if self.statements > MAX_STATEMENTS {
            return Err(refuse(
                "the kernel is too large once its calls are expanded".into(),
            ));
        }
        // A function that has no source lines, such as a built-in one, keeps the line of its call.
        if instruction.place.file.is_some() || self.place.file.is_none() {
            self.place = instruction.place;
        }
        let mut skipped = None;
        if let Some(guard) = &instruction.guard {
            let condition = self.read(guard, Type::PREDICATE).map_err(refuse)?;
            let (taken, next) = (self.program.block(), self.program.block());
            self.effect(Opcode::BranchIf, 0, &[condition]);
            self.program.blocks[self.block].taken = Some(taken);
            self.program.blocks[self.block].next = Some(next);
            (self.block, skipped) = (taken, Some(next));
        }
        if matches!(instruction.name, "call" | "call.uni") {
            let (callee, scope, frame_top) =
                self.prepare_call(&instruction.operands).map_err(refuse)?;
            self.expand_call(callee, scope)?;
            self.frame_top = frame_top;
        } else {
            self.annotated(instruction).map_err(refuse)?;
        }
        if let Some(next) = skipped {
            self.fall_into(next);
        }
        Ok(())
    }

    /// Finds the callee and binds its parameters. Also returns the caller's `frame_top`.
    fn prepare_call(
        &mut self,
        operands: &'a [Operand<'a>],
    ) -> Lowered<(&'a Function<'a>, Scope<'a>, u32)> {
        let (results, rest) = match operands {
            [Operand::List(results), rest @ ..] => (&results[..], rest),
            _ => (&[][..], operands),
        };
        let (name, arguments) = match rest {
            [Operand::Name(name, 0)] => (*name, &[][..]),
            [Operand::Name(name, 0), Operand::List(arguments)] => (*name, &arguments[..]),
            _ => return Err("calls through a pointer are not supported".into()),
        };
        let callee = self.module.function(name);
        let callee = callee.ok_or(format!("the module does not define `{name}`"))?;
        if self.call.name == name || self.callers.contains(&name) {
            return Err(format!("`{name}` is recursive"));
        } else if self.callers.len() == MAX_CALL_DEPTH {
            return Err(format!("calls are nested more than {MAX_CALL_DEPTH} deep"));
        } else if callee.refusal.is_none()
            && (results.len(), arguments.len()) != (callee.results.len(), callee.parameters.len())
        {
            return Err(format!(
                "the call does not match the parameters of `{name}`"
            ));
        }

        let (mut scope, frame_top) = (Scope::default(), self.frame_top);
        let formals = callee.results.iter().chain(&callee.parameters);
        for (formal, actual) in formals.zip(results.iter().chain(arguments)) {
            let mut binding = self.named(actual)?;
            let Binding::Passed { first, words } = binding else {
                return Err("arguments and results must be `.param` variables".into());
            };
            if takes_address(&callee.body, formal.name) {
                let offset = self.reserve_local(formal)?;
                for index in 0..words.min(formal.bytes.div_ceil(4)) {
                    self.store_local(offset + index * 4, Value::Word(first + index));
                }
                binding = Binding::Memory(Space::Local, offset);
            }
            scope.names.insert(formal.name, binding);
        }
        Ok((callee, scope, frame_top))
    }

    fn expand_call(
        &mut self,
        callee: &'a Function<'a>,
        parameters: Scope<'a>,
    ) -> Result<(), Refusal> {
        callee.refusal.clone().map_or(Ok(()), Err)?;
        let call = Call {
            name: callee.name,
            scopes: vec![parameters],
            after: self.program.block(),
        };
        let caller = std::mem::replace(&mut self.call, call);
        self.callers.push(caller.name);
        self.scope(&callee.body)?;
        self.fall_into(self.call.after);
        self.callers.pop();
        self.call = caller;
        Ok(())
    }

    fn instruction(&mut self, instruction: &'a Instruction<'a>) -> Lowered {
        let mut parts = instruction.name.split('.');
        let name = parts.next().unwrap_or_default();
        let modifiers = &mut Modifiers(parts.collect());
        let operands = &instruction.operands[..];
        match name {
            "bra" | "ret" | "exit" | "trap" => self.leave(name, modifiers, operands),
            "mov" => self.mov(modifiers, operands),
            "cvt" => self.convert(modifiers, operands),
            "setp" | "set" => self.set(name, modifiers, operands),
            "ld" | "ldu" | "st" => self.load_or_store(name == "st", modifiers, operands),
            "atom" | "red" => self.atomic(name == "atom", modifiers, operands),
            "cvta" | "isspacep" => self.address_space(name, modifiers, operands),
            "bar" | "barrier" => self.barrier(modifiers, operands),
            "membar" | "fence" => self.fence(modifiers),
            "shfl" => self.shuffle(modifiers, operands),
            "vote" | "activemask" => self.vote(name, modifiers, operands),
            _ => {
                let ty = modifiers.ty()?;
                let (d, sources) = operands.split_first().ok_or("expected operands")?;
                let result = match ty.kind {
                    Kind::Float if name != "selp" => self.float(name, ty, modifiers, sources),
                    _ => self.integer(name, ty, modifiers, sources),
                }?;
                self.write(d, result)
            }
        }?;
        match modifiers.0.first() {
            Some(modifier) => Err(format!("`.{modifier}` is not supported here")),
            None => Ok(()),
        }
    }

    fn leave(
        &mut self,
        name: &str,
        modifiers: &mut Modifiers<'a>,
        operands: &'a [Operand<'a>],
    ) -> Lowered {
        modifiers.ignore(&["uni"]);
        let target = match (name, operands) {
            ("bra", [label]) => match self.named(label)? {
                Binding::Label(block) => block,
                _ => return Err("the target is not a label".into()),
            },
            ("ret", []) => self.call.after,
            ("exit" | "trap", []) => {
                if name == "trap" {
                    self.effect(Opcode::Trap, 0, &[]);
                }
                self.program.block()
            }
            _ => return Err("wrong number of operands".into()),
        };
        self.jump(target);
        Ok(())
    }
}
