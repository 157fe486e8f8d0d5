// SPDX-License-Identifier: MIT

//! Lowers calls: in place, to a shared function, or through a pointer.
//!
//! Arguments and results are copied a word at a time. To and from a shared function, the first go
//! in the registers that [`crate::link`] sets aside, and the rest at the start of local memory.

use std::collections::HashSet;

use vnpu_hw::isa::{Access, Compare, Opcode};

use super::{plan, Binding, Call, Lowered, Lowering, Scope};
use crate::ir::{Op, Value, Words};
use crate::link::{PASSING, SITE};
use crate::syntax::{CallSite, Function, Instruction, Kind, Operand, Target, Type, Variable};
use crate::Refusal;

/// `malloc`, and C++'s `new` and `new[]`.
const ALLOCATORS: [&str; 3] = ["malloc", "_Znwm", "_Znam"];

fn words_of(variables: &[Variable<'_>]) -> usize {
    variables.iter().map(Variable::words).sum()
}

fn undefined(name: &str) -> String {
    match ALLOCATORS.contains(&name) {
        true => "`malloc` and `new` are not supported in device code; allocate on the host".into(),
        false => format!("the module does not define `{name}`"),
    }
}

impl<'a> Lowering<'a> {
    pub fn call(&mut self, instruction: &'a Instruction<'a>) -> Result<(), Refusal> {
        let refuse = |reason: String| Refusal::new(instruction.line, instruction.name, reason);
        let site = CallSite::of(instruction).ok_or_else(|| refuse("expected a function".into()))?;
        let callees = plan::callees(self.module, &site);
        let pointer = match (site.target, &callees[..]) {
            (Target::Pointer(pointer), _) => pointer,
            (Target::Named(name), []) => return Err(refuse(undefined(name))),
            (Target::Named(name), &[callee, ..]) => {
                callee.refusal.clone().map_or(Ok(()), Err)?;
                if !site.suits(callee) || !self.fits(&site, callee) {
                    let reason = format!("the call does not match the parameters of `{name}`");
                    return Err(refuse(reason));
                }
                return self.call_one(instruction, &site, callee);
            }
        };

        let pointer = self
            .read(pointer, Type::new(Kind::Bits, 64))
            .map_err(refuse)?;
        let after = self.program.block();
        for callee in callees {
            if self.fits(&site, callee) {
                self.count_statements(1).map_err(refuse)?;
                let address = self.module.function_address(callee.name).unwrap_or(0);
                let address = Words::constant(address.into(), 2);
                let is_it = self.compare(Compare::EQ, Kind::Bits, pointer, address);
                let otherwise = self.branch_unless(is_it);
                self.call_one(instruction, &site, callee)?;
                self.jump(after);
                self.block = otherwise;
            }
        }
        self.trap();
        self.block = after;
        Ok(())
    }

    /// Whether each register and `.param` variable of the call has the size that `callee` declares.
    fn fits(&mut self, site: &CallSite<'a>, callee: &Function<'_>) -> bool {
        let formals = callee.results.iter().chain(&callee.parameters);
        let mut pairs = formals.zip(site.results.iter().chain(site.arguments));
        pairs.all(|(formal, actual)| match self.named(actual) {
            Ok(Binding::Register(words)) => words.len() == formal.words(),
            Ok(Binding::Passed { words, .. }) => words as usize == formal.words(),
            _ => true,
        })
    }

    /// The variables that hold `operand`, if it names a call's `.param` variable.
    fn passed(&mut self, operand: &Operand<'a>) -> Option<Vec<Value>> {
        let binding = self.named(operand).ok()?;
        matches!(binding, Binding::Passed { .. }).then(|| binding.values())
    }

    fn call_one(
        &mut self,
        instruction: &Instruction<'_>,
        site: &CallSite<'a>,
        callee: &'a Function<'a>,
    ) -> Result<(), Refusal> {
        let refuse = |reason| Refusal::new(instruction.line, instruction.name, reason);
        let arguments = self.arguments(site, callee).map_err(refuse)?;
        let place = self.place;
        let results = match self.plan.places.get(callee.name) {
            Some(&index) => {
                self.send(&arguments);
                self.push(Op::call(index));
                self.receive(words_of(&callee.results)).map_err(refuse)?
            }
            // The library's lines are not the module's.
            None if plan::is_in_library(callee) => {
                let expanded = self.expand(callee, &arguments);
                expanded.map_err(|inner| refuse(inner.reason))?
            }
            None => self.expand(callee, &arguments)?,
        };
        self.place = place;
        self.deliver(site, callee, &results).map_err(refuse)?;
        if callee.name == "__assertfail" && plan::is_in_library(callee) {
            self.trap();
        }
        Ok(())
    }

    /// The words of all the arguments.
    fn arguments(&mut self, site: &CallSite<'a>, callee: &Function<'_>) -> Lowered<Vec<Value>> {
        let mut words = Vec::new();
        for (formal, actual) in callee.parameters.iter().zip(site.arguments) {
            self.count_statements(formal.words())?;
            match self.passed(actual) {
                Some(passed) => words.extend(passed),
                None if formal.words() == formal.element.words() => {
                    words.extend(self.read(actual, formal.element)?.iter());
                }
                None => return Err("an array must be passed in a `.param` variable".into()),
            }
        }
        Ok(words)
    }

    /// Writes the words of all the results to where the call wants them.
    fn deliver(&mut self, site: &CallSite<'a>, callee: &Function<'_>, words: &[Value]) -> Lowered {
        let mut words = words.iter().copied();
        for (formal, actual) in callee.results.iter().zip(site.results) {
            let value = Vec::from_iter(words.by_ref().take(formal.words()));
            match self.passed(actual) {
                Some(passed) => self.copy(&passed, &value),
                None if value.len() <= 2 => self.write(actual, value.into_iter().collect())?,
                None => return Err("an array must be returned in a `.param` variable".into()),
            }
        }
        Ok(())
    }

    /// Lowers the body of `callee` here, and returns the words of its results.
    fn expand(
        &mut self,
        callee: &'a Function<'a>,
        arguments: &[Value],
    ) -> Result<Vec<Value>, Refusal> {
        callee.refusal.clone().map_or(Ok(()), Err)?;
        let call = Call {
            function: callee,
            scopes: vec![Scope::default()],
            after: self.program.block(),
        };
        let (caller, frame_top) = (std::mem::replace(&mut self.call, call), self.frame_top);
        let (mut arguments, mut results) = (arguments.iter().copied(), Vec::new());
        let named = HashSet::<_>::from_iter(callee.names());
        for (index, formal) in callee.results.iter().chain(&callee.parameters).enumerate() {
            let refuse = |reason| Refusal::new(formal.line, formal.name, reason);
            let is_result = index < callee.results.len();
            let mut binding = self.declare_passed(formal, is_result).map_err(refuse)?;
            let words = binding.values();
            if is_result {
                results.extend(words);
            } else {
                self.copy(
                    &words,
                    &Vec::from_iter(arguments.by_ref().take(words.len())),
                );
                if !formal.is_register && named.contains(formal.name) {
                    binding = self.copy_to_local(formal, &words).map_err(refuse)?;
                }
            }
            self.bind_variable(formal, binding);
        }
        self.scope(&callee.body)?;
        self.fall_into(self.call.after);
        (self.call, self.frame_top) = (caller, frame_top);
        Ok(results)
    }

    /// Lowers the one copy of a shared function.
    pub fn shared_function(&mut self, function: &'a Function<'a>) -> Result<(), Refusal> {
        let site = self.op(Opcode::Mov, &[SITE.into()]);
        let arguments = self
            .receive(words_of(&function.parameters))
            .map_err(|reason| Refusal::new(function.line, function.name, reason))?;
        let results = self.expand(function, &arguments)?;
        self.send(&results);
        self.push(Op::mov(SITE, site[0]));
        self.push(Op::ret());
        Ok(())
    }

    /// The address at which `words` are passed, if they do not all fit in registers.
    fn passing_area(&mut self, words: usize) -> Words {
        let bytes = 4 * words.saturating_sub(PASSING.len()) as u32;
        self.passing_bytes = self.passing_bytes.max(bytes);
        self.local_memory()
    }

    fn send(&mut self, words: &[Value]) {
        let area = self.passing_area(words.len());
        for (offset, &word) in (0..).step_by(4).zip(words.iter().skip(PASSING.len())) {
            self.push(Op::new(Opcode::Store, Access::B32 as u8, word.into(), &[area]).at(offset));
        }
        self.copy(&Vec::from_iter(PASSING.map(Value::Fixed)), words);
    }

    fn receive(&mut self, count: usize) -> Lowered<Vec<Value>> {
        self.count_statements(count)?;
        let words = Vec::from_iter((0..count).map(|_| self.program.group(1)[0]));
        self.copy(&words, &Vec::from_iter(PASSING.map(Value::Fixed)));
        let area = self.passing_area(count);
        for (offset, &word) in (0..).step_by(4).zip(words.iter().skip(PASSING.len())) {
            self.push(Op::new(Opcode::Load, Access::B32 as u8, word.into(), &[area]).at(offset));
        }
        Ok(words)
    }
}
