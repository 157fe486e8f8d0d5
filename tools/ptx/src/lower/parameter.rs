// SPDX-License-Identifier: MIT

//! Parameters: a kernel's, which are in the argument bank, and a call's, which are variables.

use vnpu_hw::isa::{Access, Opcode, Operand, ARGUMENT_OPERANDS, MAX_ARGUMENT_WORDS};

use super::{Binding, Lowered, Lowering, DYNAMIC_SHARED_ALIGN};
use crate::ir::{Op, Value};
use crate::syntax::{Function, Space, Variable};
use crate::{Parameter, ParameterKind, Refusal};

const MAX_KERNEL_BYTES: u32 = MAX_ARGUMENT_WORDS * 4;
const MAX_CALL_BYTES: u32 = 64 << 10;

/// Gives each of a kernel's parameters its place in the argument bank.
pub fn lay_out(kernel: &Function<'_>) -> Result<Vec<Parameter>, Refusal> {
    let (mut parameters, mut end) = (Vec::new(), 0u32);
    for variable in &kernel.parameters {
        let refuse = |reason| Err(Refusal::new(variable.line, variable.name, reason));
        let offset = end.next_multiple_of(variable.align);
        end = offset + variable.bytes;
        if end > MAX_KERNEL_BYTES {
            return refuse(format!(
                "a kernel has at most {MAX_KERNEL_BYTES} bytes of parameters"
            ));
        }
        if variable.points_to == Some(Space::Shared) && variable.target_align > DYNAMIC_SHARED_ALIGN
        {
            return refuse(format!(
                "shared memory that is passed to a kernel is aligned to at most {DYNAMIC_SHARED_ALIGN}"
            ));
        }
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
    Ok(parameters)
}

impl<'a> Lowering<'a> {
    /// Names the kernel's parameters. The argument bank has no generic address, so a kernel that
    /// asks for one gets a copy in local memory.
    pub fn bind_parameters(&mut self, parameters: &[Parameter]) -> Result<(), Refusal> {
        let (kernel, mut align) = (self.call.function, 4);
        for (variable, parameter) in kernel.parameters.iter().zip(parameters) {
            self.bind_variable(variable, Binding::Memory(Space::Param, parameter.offset));
            align = variable.align.max(align);
        }
        if kernel
            .instructions()
            .any(|it| it.name.starts_with("cvta.param"))
        {
            let copy = self.reserve_local(self.argument_bytes, align);
            let copy = copy.map_err(|reason| Refusal::new(kernel.line, kernel.name, reason))?;
            for offset in (0..self.argument_bytes).step_by(4) {
                let word = self.argument_word(offset / 4);
                self.store_local(copy + offset, word);
            }
            self.argument_copy = Some(copy);
        }
        Ok(())
    }

    /// A word of the argument bank.
    pub fn argument_word(&mut self, index: u32) -> Value {
        if index < ARGUMENT_OPERANDS {
            return Value::Uniform(Operand::argument(index as u16));
        }
        let word = self.program.group(1);
        let load = Op::new(Opcode::LoadArgument, Access::B32 as u8, word, &[0.into()]);
        self.push(load.at(4 * index as i32));
        word[0]
    }

    /// Makes the variables of a call's parameter or result. An array may be filled a byte at a
    /// time, which reads it, so it starts as zeros if it `is_blank`.
    pub fn declare_passed(&mut self, variable: &Variable<'_>, is_blank: bool) -> Lowered<Binding> {
        if variable.is_register {
            return Ok(self.register(variable.element));
        } else if variable.bytes > MAX_CALL_BYTES {
            return Err(format!("a parameter has at most {MAX_CALL_BYTES} bytes"));
        }
        let (first, words) = (self.program.groups.len() as u32, variable.words() as u32);
        self.count_statements(words as usize)?;
        for _ in 0..words {
            let word = self.program.group(1)[0];
            if variable.is_array && is_blank {
                self.push(Op::mov(word, Value::ZERO));
            }
        }
        Ok(Binding::Passed { first, words })
    }

    /// Puts a function's parameter in local memory, where it has an address.
    pub fn copy_to_local(&mut self, variable: &Variable<'_>, words: &[Value]) -> Lowered<Binding> {
        let start = self.reserve_local(variable.bytes, variable.align)?;
        for (offset, &word) in (start..).step_by(4).zip(words) {
            self.store_local(offset, word);
        }
        let binding = Binding::Memory(Space::Local, start);
        self.note_variable(variable, binding);
        Ok(binding)
    }

    fn store_local(&mut self, offset: u32, value: Value) {
        let store = Op::new(
            Opcode::Store,
            Access::B32 as u8,
            value.into(),
            &[self.frame],
        );
        self.push(store.at(offset as i32));
    }
}
