// SPDX-License-Identifier: MIT

//! Finds the functions that a kernel can reach, and decides which of them are shared.
//!
//! A call is best expanded in place, where it costs nothing. A *shared* function has one copy in
//! the kernel, which its callers branch to: one that is recursive, or would add too much code.

use std::collections::HashMap;
use std::sync::LazyLock;

use crate::syntax::{CallSite, Function, Instruction, Module, Operand, Target};
use crate::{flow, parse, printf};

/// A function of at most this many instructions is hardly longer than a call of it.
const SMALL: usize = 32;
/// The most instructions that the further copies of any larger function may add.
const MAX_GROWTH: usize = 2000;
/// Bounds how deeply lowering recurses.
const MAX_EXPANSION_DEPTH: usize = 48;

/// The functions that a module may call without defining them.
static LIBRARY: LazyLock<Module<'static>> = LazyLock::new(|| {
    let mut text = String::from(include_str!("library.ptx"));
    for (name, value) in printf::CONSTANTS {
        text = text.replace(name, &value.to_string());
    }
    parse::parse(text.leak()).expect("the library is valid")
});

/// The function that a call of `name` reaches.
pub fn callee<'a>(module: &'a Module<'a>, name: &str) -> Option<&'a Function<'a>> {
    let function = module.function(name).or_else(|| LIBRARY.function(name));
    function.filter(|function| !function.is_kernel)
}

pub fn is_in_library(function: &Function<'_>) -> bool {
    let found = LIBRARY.function(function.name);
    found.is_some_and(|found| std::ptr::addr_eq(found, function))
}

/// The functions that a call may reach. A pointer may come from another kernel, so it may point to
/// any function whose address the module takes.
pub fn callees<'a>(module: &'a Module<'a>, site: &CallSite<'_>) -> Vec<&'a Function<'a>> {
    match site.target {
        Target::Named(name) => callee(module, name).into_iter().collect(),
        Target::Pointer(_) => {
            let functions = module.pointed_to.iter().map(|&at| &module.functions[at]);
            functions.filter(|function| site.suits(function)).collect()
        }
    }
}

/// Whether the instruction is a barrier that the chip's plain one cannot stand for.
fn is_counted_barrier(instruction: &Instruction<'_>) -> bool {
    let has = |wanted| instruction.name.split('.').any(|part| part == wanted);
    let is_plain = match &instruction.operands[..] {
        [_, number, _] if has("red") => matches!(number, Operand::Integer(_)),
        [number] => matches!(number, Operand::Integer(_)),
        _ => false,
    };
    instruction.name.starts_with("bar") && !has("warp") && !is_plain
}

pub struct Plan<'a> {
    /// Each comes before its callers, except where they form a cycle.
    pub shared: Vec<&'a Function<'a>>,
    /// The place of each name in `shared`.
    pub places: HashMap<&'a str, usize>,
    /// Whether there is a barrier for part of a block, or one whose number is in a register.
    pub counts_barriers: bool,
}

impl<'a> Plan<'a> {
    pub fn new(module: &'a Module<'a>, kernel: &'a Function<'a>) -> Self {
        let (mut functions, mut numbers) = (vec![kernel], HashMap::new());
        // For each function: its callees, once for each call; its size; and the calls of it.
        let (mut calls, mut sizes, mut sites) = (Vec::new(), Vec::new(), vec![0]);
        let mut counts_barriers = false;
        while let Some(&function) = functions.get(calls.len()) {
            let (mut called, mut size) = (Vec::new(), 0);
            for instruction in function.instructions() {
                size += 1;
                counts_barriers |= is_counted_barrier(instruction);
                for callee in CallSite::of(instruction)
                    .iter()
                    .flat_map(|it| callees(module, it))
                {
                    let number = *numbers.entry(callee.name).or_insert(functions.len());
                    if number == functions.len() {
                        functions.push(callee);
                        sites.push(0);
                    }
                    sites[number] += 1;
                    called.push(number);
                }
            }
            calls.push(called);
            sizes.push(size);
        }

        let (mut shared, mut depths) = (Vec::new(), vec![0; functions.len()]);
        // Callees come first, so their sizes and depths are known. A shared one has neither.
        for cycle in flow::components(0, |number| calls[number].iter().copied()) {
            let is_recursive = cycle.len() > 1 || calls[cycle[0]].contains(&cycle[0]);
            for number in cycle.into_iter().filter(|&number| number != 0) {
                let callees = calls[number].iter();
                let size = sizes[number] + callees.clone().map(|&it| sizes[it]).sum::<usize>();
                let depth = 1 + callees.map(|&it| depths[it]).max().unwrap_or(0);
                let is_bulky = size > SMALL && (sites[number] - 1) * size > MAX_GROWTH;
                (sizes[number], depths[number]) = (size, depth);
                if is_recursive || is_bulky || depth > MAX_EXPANSION_DEPTH {
                    shared.push(functions[number]);
                    (sizes[number], depths[number]) = (0, 0);
                }
            }
        }
        Self {
            places: shared.iter().map(|it| it.name).zip(0..).collect(),
            shared,
            counts_barriers,
        }
    }
}
