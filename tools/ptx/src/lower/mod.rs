// SPDX-License-Identifier: MIT

//! Lowers one kernel from PTX to the working form: its scopes, variables and control flow.

mod annotate;
mod bits;
mod build;
mod call;
mod compare;
mod convert;
mod float;
mod half;
mod instruction;
mod integer;
mod memory;
mod operand;
mod order;
mod parameter;
mod plan;
mod spaces;
mod special;
mod warp;

use std::collections::{HashMap, HashSet};

use vnpu_hw::isa::Opcode;
use vnpu_hw::launch::MAX_SHARED_BYTES;

use crate::ir::{Op, Program, Value, Words};
use crate::link::Stack;
use crate::notes::{self, Note};
use crate::source::Offsets;
use crate::syntax::{Function, Instruction, Module, Operand, Space, Statement, Type, Variable};
use crate::{Parameter, Place, Refusal};
use instruction::{exactly, Modifiers};
use plan::Plan;

/// Bounds on what a small module can ask for.
const MAX_STATEMENTS: usize = 1 << 20;
pub const MAX_FRAME_BYTES: u32 = 512 << 10;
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

impl Binding {
    /// The variables of a register, or of a call's parameter.
    fn values(self) -> Vec<Value> {
        match self {
            Self::Register(words) => words.to_vec(),
            Self::Passed { first, words } => (first..first + words).map(Value::Word).collect(),
            _ => Vec::new(),
        }
    }
}

#[derive(Default)]
struct Scope<'a> {
    names: HashMap<&'a str, Binding>,
    /// Declarations such as `%r<40>`, whose registers are made when first named.
    families: HashMap<&'a str, (Type, u32)>,
    /// The type of each variable's elements.
    elements: HashMap<&'a str, Type>,
    /// The labels in each `.branchtargets`.
    targets: HashMap<&'a str, &'a [Operand<'a>]>,
}

/// A function whose body is being expanded.
struct Call<'a> {
    function: &'a Function<'a>,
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
    plan: &'a Plan<'a>,
    statements: usize,
    argument_bytes: u32,
    /// Where a copy of the kernel's arguments is in its frame, if their generic address is taken.
    argument_copy: Option<u32>,
    frame: Words,
    /// The local memory of the calls in progress, and the largest alignment in it.
    frame_top: u32,
    frame_align: u32,
    /// The local memory that carries arguments and results of shared functions.
    passing_bytes: u32,
    /// The variables of the registers that are declared as predicates.
    predicates: HashSet<usize>,
    /// The offsets of the shared variables seen so far, by their declarations.
    shared: HashMap<*const Variable<'a>, u32>,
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
    /// The shared functions, and then the kernel.
    pub programs: Vec<Program>,
    pub parameters: Vec<Parameter>,
    pub shared_bytes: u32,
    pub stack: Stack,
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
    let parameters = parameter::lay_out(kernel)?;
    let plan = &Plan::new(module, kernel);
    let mut this = Lowering {
        module,
        offsets,
        program: Program::default(),
        block: 0,
        place: Place::NONE,
        call: Call {
            function: kernel,
            scopes: vec![Scope::default()],
            after: 0,
        },
        plan,
        statements: 0,
        argument_bytes: parameters.last().map_or(0, |last| last.offset + last.bytes),
        argument_copy: None,
        frame: Words::NONE,
        frame_top: 0,
        frame_align: 16,
        passing_bytes: 0,
        predicates: HashSet::new(),
        shared: HashMap::new(),
        shared_bytes: 0,
        dynamic_shared: Value::ZERO,
        dynamic_align: DYNAMIC_SHARED_ALIGN,
        has_constant_buffers: module.is_opencl
            || kernel.parameters.iter().any(|it| it.points_to.is_some()),
        carry: Value::ZERO,
        annotator: is_for_checking.then(Default::default),
        note: Note::None,
    };

    let mut lowered = Vec::new();
    for &function in plan.shared.iter().chain([&kernel]) {
        this.begin_program();
        if function.is_kernel {
            this.call.after = this.program.block();
            this.bind_parameters(&parameters)?;
            this.scope(&kernel.body)?;
            this.jump(this.call.after);
        } else {
            this.shared_function(function).map_err(|refusal| {
                // The library's lines are not the module's.
                let is_foreign = plan::is_in_library(function);
                let line = if is_foreign {
                    kernel.line
                } else {
                    refusal.line
                };
                Refusal { line, ..refusal }
            })?;
        }
        lowered.push((std::mem::take(&mut this.program), this.dynamic_shared));
    }

    let shared_bytes = this.shared_bytes.next_multiple_of(this.dynamic_align);
    for (program, dynamic_shared) in &mut lowered {
        let start = Op::mov(*dynamic_shared, Value::Constant(shared_bytes));
        program.blocks[0].ops.insert(0, start);
    }
    Ok(Output {
        programs: lowered.into_iter().map(|(program, _)| program).collect(),
        parameters,
        shared_bytes,
        stack: Stack {
            align: this.frame_align,
            passing_bytes: this.passing_bytes,
        },
        variables: this.annotator.map(|annotator| annotator.variables),
    })
}

impl<'a> Lowering<'a> {
    fn begin_program(&mut self) {
        self.program.has_stack = !self.plan.shared.is_empty();
        self.block = self.program.block();
        self.frame = self.program.frame_pointer();
        self.dynamic_shared = self.program.group(1)[0];
        self.carry = self.program.group(1)[0];
        self.place = Place::NONE;
        self.predicates.clear();
    }

    /// Whether the kernel's own body is being lowered.
    fn is_in_kernel(&self) -> bool {
        self.call.function.is_kernel
    }

    /// Counts work that is worth this many statements. It is called before the work is done, since
    /// a few bytes of PTX can ask for gigabytes.
    fn count_statements(&mut self, count: usize) -> Lowered {
        self.statements += count;
        if self.statements > MAX_STATEMENTS {
            return Err("the kernel is too large once its calls are expanded".into());
        }
        Ok(())
    }

    fn register(&mut self, ty: Type) -> Binding {
        let words = self.program.group(ty.words());
        self.predicates
            .extend(words[0].word().filter(|_| ty == Type::PREDICATE));
        Binding::Register(words)
    }

    fn innermost(&mut self) -> &mut Scope<'a> {
        self.call
            .scopes
            .last_mut()
            .expect("a call has the scope of its parameters")
    }

    fn bind(&mut self, name: &'a str, binding: Binding) {
        self.innermost().names.insert(name, binding);
    }

    fn bind_variable(&mut self, variable: &Variable<'a>, binding: Binding) {
        let scope = self.innermost();
        scope.names.insert(variable.name, binding);
        scope.elements.insert(variable.name, variable.element);
    }

    /// What `find` gets from the innermost scope that has it.
    fn in_scope<T>(&self, find: impl Fn(&Scope<'a>) -> Option<T>) -> Option<T> {
        self.call.scopes.iter().rev().find_map(find)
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

    /// Goes on in a new block if `condition` holds. Returns the block that is run otherwise.
    fn branch_unless(&mut self, condition: Words) -> usize {
        let (taken, otherwise) = (self.program.block(), self.program.block());
        self.effect(Opcode::BranchIf, 0, &[condition]);
        self.program.blocks[self.block].taken = Some(taken);
        self.program.blocks[self.block].next = Some(otherwise);
        self.block = taken;
        otherwise
    }

    fn trap(&mut self) {
        self.effect(Opcode::Trap, 0, &[]);
        self.block = self.program.block();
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
                    let binding = self.register(ty);
                    self.bind(name, binding);
                }
                Statement::Targets(name, ref labels) => {
                    self.innermost().targets.insert(name, labels);
                }
                Statement::Variable(ref variable) => {
                    let refuse = |reason| Refusal::new(variable.line, variable.name, reason);
                    if variable.space == Space::Global {
                        let reason = "declare global and constant variables outside functions";
                        return Err(refuse(reason.into()));
                    }
                    let binding = self.declare(variable).map_err(refuse)?;
                    self.bind_variable(variable, binding);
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
                let offset = *self.shared.entry(variable).or_insert(offset);
                let end = offset + variable.bytes;
                if end > MAX_SHARED_BYTES {
                    return Err(format!(
                        "a block has at most {MAX_SHARED_BYTES} bytes of shared memory"
                    ));
                }
                self.shared_bytes = self.shared_bytes.max(end);
                Ok(Binding::Memory(Space::Shared, offset))
            }
            Space::Local => {
                let offset = self.reserve_local(variable.bytes, variable.align)?;
                Ok(Binding::Memory(Space::Local, offset))
            }
            Space::Param => self.declare_passed(variable, true),
        }
    }

    fn reserve_local(&mut self, bytes: u32, align: u32) -> Lowered<u32> {
        let offset = self.frame_top.next_multiple_of(align.max(4));
        self.frame_top = offset + bytes.next_multiple_of(4);
        self.frame_align = self.frame_align.max(align);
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
        self.count_statements(0).map_err(refuse)?;
        // A function that has no source lines, such as a built-in one, keeps the line of its call.
        let has_own_place = instruction.place.file.is_some() || self.place.file.is_none();
        if has_own_place && !plan::is_in_library(self.call.function) {
            self.place = instruction.place;
        }
        let mut skipped = None;
        if let Some(guard) = &instruction.guard {
            let condition = self.read(guard, Type::PREDICATE).map_err(refuse)?;
            skipped = Some(self.branch_unless(condition));
        }
        if instruction.is_call() {
            self.call(instruction)?;
        } else {
            self.annotated(instruction).map_err(refuse)?;
        }
        if let Some(next) = skipped {
            self.fall_into(next);
        }
        Ok(())
    }
}
