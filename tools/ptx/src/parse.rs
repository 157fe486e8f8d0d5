// SPDX-License-Identifier: MIT

//! Turns PTX text into a syntax tree.

use std::collections::HashSet;

use crate::lines::Locations;
use crate::syntax::{Function, Instruction, Module, Operand, Space, Statement, Variable};
use crate::tokens::{number, Parser, Result};
use crate::Refusal;

const MAX_VARIABLE_BYTES: u32 = 1 << 30;
const MAX_ALIGN: u32 = 4096;

pub fn parse(text: &str) -> Result<Module<'_>> {
    Parser::new(text).module()
}

impl<'a> Parser<'a> {
    fn module(&mut self) -> Result<Module<'a>> {
        let (mut module, mut aliases) = (Module::default(), Vec::new());
        self.expect(".version")?;
        self.next();
        self.expect(".target")?;
        loop {
            module.is_opencl |= self.name()? == "texmode_independent";
            if !self.take(",") {
                break;
            }
        }
        if !self.take(".address_size") || !self.take("64") {
            return self.refuse("only `.address_size 64` is supported");
        }
        while !self.token.is_empty() {
            let is_external = self.take(".extern");
            let _ = self.take(".visible") || self.take(".weak") || self.take(".common");
            let is_constant = self.token == ".const";
            if matches!(self.token, ".entry" | ".func") {
                if let Some(function) = self.function(&mut module.declared)? {
                    let place = module.functions.len();
                    if module
                        .function_places
                        .insert(function.name, place)
                        .is_some()
                    {
                        let reason = "the function is defined twice";
                        return Err(Refusal::new(function.line, function.name, reason));
                    }
                    module.functions.push(function);
                }
            } else if self.take(".pragma") {
                self.skip_statement();
            } else if self.take(".section") {
                while !matches!(self.next(), "}" | "") {}
            } else if self.take(".alias") {
                let (alias, _, function) = (self.name()?, self.expect(",")?, self.name()?);
                aliases.push((alias, function));
                self.expect(";")?;
            } else if let Some(space) = self.space() {
                if matches!(self.token, ".texref" | ".samplerref" | ".surfref") {
                    // The kernels that use it are refused.
                    self.skip_statement();
                    continue;
                }
                let mut variable = self.variable(space, is_external)?;
                variable.is_constant = is_constant;
                // A variable may be declared ahead of its definition.
                if !is_external || module.variable(variable.name).is_none() {
                    module
                        .variable_places
                        .insert(variable.name, module.variables.len());
                    module.variables.push(variable);
                }
                self.expect(";")?;
            } else {
                self.expect_with("a function or a variable", |_| None)?;
            }
        }
        for (alias, function) in aliases {
            if let Some(&place) = module.function_places.get(function) {
                module.function_places.entry(alias).or_insert(place);
            }
        }
        module.find_pointers();
        Ok(module)
    }

    fn skip_statement(&mut self) {
        while !matches!(self.next(), ";" | "") {}
    }

    /// Takes `.attribute(.managed)`. The host can reach all variables, so it changes nothing.
    fn attribute(&mut self) -> Result<()> {
        if self.take(".attribute") {
            for token in ["(", ".managed", ")"] {
                self.expect(token)?;
            }
        }
        Ok(())
    }

    fn align(&mut self) -> Result<Option<u32>> {
        if !self.take(".align") {
            return Ok(None);
        }
        match self.count()? {
            align if align.is_power_of_two() && align <= MAX_ALIGN => Ok(Some(align)),
            _ => self.refuse(format!(
                "alignment must be a power of two up to {MAX_ALIGN}"
            )),
        }
    }

    fn variable(&mut self, space: Space, is_external: bool) -> Result<Variable<'a>> {
        self.attribute()?;
        let align = self.align()?;
        self.attribute()?;
        let element = self.ty()?;
        let (mut points_to, mut target_align) = (None, 1);
        if self.take(".ptr") {
            points_to = Some(self.space().unwrap_or(Space::Global));
            target_align = self.align()?.unwrap_or(1);
        }
        let (line, name) = (self.line, self.name()?);
        let (mut bytes, mut is_array) = (element.bytes(), false);
        while self.take("[") {
            is_array = true;
            bytes = bytes.saturating_mul(if self.token == "]" { 0 } else { self.count()? });
            self.expect("]")?;
        }
        let initial = match self.take("=").then(|| self.operand()).transpose()? {
            Some(Operand::List(items)) => items,
            single => single.into_iter().collect(),
        };
        if bytes > MAX_VARIABLE_BYTES {
            return Err(Refusal::new(
                line,
                name,
                "the variable is larger than 1 GiB",
            ));
        }
        Ok(Variable {
            line,
            name,
            space,
            element,
            is_array,
            is_external,
            is_constant: false,
            is_register: false,
            bytes: bytes.max((initial.len() as u32).saturating_mul(element.bytes())),
            align: align.unwrap_or(element.bytes()),
            points_to,
            target_align,
            initial,
        })
    }

    fn parameters(&mut self) -> Result<Vec<Variable<'a>>> {
        if !self.take("(") {
            return Ok(Vec::new());
        }
        self.list(")", |parser| {
            let is_register = parser.take(".reg");
            if !is_register {
                parser.expect(".param")?;
            }
            let variable = parser.variable(Space::Param, false)?;
            Ok(Variable {
                is_register: is_register && !variable.is_array,
                ..variable
            })
        })
    }

    fn dimensions(&mut self) -> Result<[u32; 3]> {
        let mut sizes = [self.count()?, 1, 1];
        for size in &mut sizes[1..] {
            if self.take(",") {
                *size = self.count()?;
            }
        }
        Ok(sizes)
    }

    /// A definition, or `None` for a declaration. Once the name is known, a fault is kept in the
    /// function, and parsing goes on after its body.
    fn function(&mut self, declared: &mut HashSet<&'a str>) -> Result<Option<Function<'a>>> {
        self.locations = Locations::default();
        let mut function = Function {
            line: self.line,
            is_kernel: self.next() == ".entry",
            results: self.parameters()?,
            name: self.name()?,
            ..Function::default()
        };
        let start = self.clone();
        let has_body = self.definition(&mut function).or_else(|refusal| {
            *self = start;
            function.refusal = Some(refusal.clone());
            self.skip_definition().ok_or(refusal)
        })?;
        declared.extend((!has_body).then_some(function.name));
        Ok(has_body.then_some(function))
    }

    /// Takes what follows a function's name unread. Returns whether it has a body, if it ends.
    fn skip_definition(&mut self) -> Option<bool> {
        let mut depth = 0u32;
        loop {
            match self.next() {
                "" => return None,
                ";" if depth == 0 => return Some(false),
                "}" if depth <= 1 => return Some(true),
                "}" => depth -= 1,
                "{" => depth += 1,
                _ => {}
            }
        }
    }

    /// Reads what follows a function's name. Returns whether it has a body.
    fn definition(&mut self, function: &mut Function<'a>) -> Result<bool> {
        function.parameters = self.parameters()?;
        let product = |sizes: [u32; 3]| sizes.into_iter().reduce(u32::saturating_mul);
        loop {
            if self.take(".maxntid") {
                function.max_threads = product(self.dimensions()?);
            } else if self.take(".reqntid") {
                function.required_block = Some(self.dimensions()?);
                function.max_threads = function.required_block.and_then(product);
            } else if self.take(".maxnreg") {
                function.max_registers = Some(self.count()?);
            } else if self.take(".minnctapersm") || self.take(".maxnctapersm") {
                self.count()?;
            } else if self.take(".pragma") {
                self.skip_statement();
            } else if self.take(";") {
                return Ok(false);
            } else if !self.take(".noreturn") {
                self.expect("{")?;
                function.body = self.statements()?;
                return Ok(true);
            }
        }
    }

    /// The statements through the brace that closes their scope.
    fn statements(&mut self) -> Result<Vec<Statement<'a>>> {
        let (mut body, mut labels) = (Vec::new(), HashSet::new());
        while !self.take("}") {
            if self.take("{") {
                body.push(Statement::Scope(self.nested(Self::statements)?));
            } else if self.take(".pragma") {
                body.push(Statement::Pragma(self.token.trim_matches('"')));
                self.skip_statement();
            } else if self.take(".reg") {
                let ty = self.ty()?;
                let names = self.list(";", Self::registers)?.into_iter();
                body.extend(names.map(|(name, count)| Statement::Registers(ty, name, count)));
            } else if let Some(space) = self.space() {
                body.push(Statement::Variable(self.variable(space, false)?));
                self.expect(";")?;
            } else {
                let line = self.line;
                match self.instruction()? {
                    // The call itself tells as much as its prototype or its list of targets.
                    Statement::Label(_)
                        if matches!(self.token, ".callprototype" | ".calltargets") =>
                    {
                        self.skip_statement()
                    }
                    Statement::Label(name) if self.take(".branchtargets") => {
                        body.push(Statement::Targets(name, self.list(";", Self::operand)?));
                    }
                    Statement::Label(name) if !labels.insert(name) => {
                        return Err(Refusal::new(line, name, "the label is defined twice"));
                    }
                    statement => body.push(statement),
                }
            }
        }
        Ok(body)
    }

    fn registers(&mut self) -> Result<(&'a str, Option<u32>)> {
        let name = self.name()?;
        let count = self.take("<").then(|| self.count()).transpose()?;
        if count.is_some() {
            self.expect(">")?;
        }
        Ok((name, count))
    }

    fn instruction(&mut self) -> Result<Statement<'a>> {
        let place = self.locations.place(self.line);
        let guard = self.take("@").then(|| self.operand()).transpose()?;
        let (line, name) = (self.line, self.name()?);
        if guard.is_none() && self.take(":") {
            return Ok(Statement::Label(name));
        }
        let operands = self.list(";", Self::operand).map_err(|inner| {
            Refusal::new(line, name, format!("at `{}`: {}", inner.name, inner.reason))
        })?;
        Ok(Statement::Instruction(Instruction {
            line,
            place,
            guard,
            name,
            operands,
        }))
    }

    fn literal(&mut self) -> Result<Operand<'a>> {
        let negative = self.take("-");
        Ok(match self.expect_with("a number", number)? {
            Operand::Integer(n) if negative => Operand::Integer(n.wrapping_neg()),
            Operand::Single(x) if negative => Operand::Single(-x),
            Operand::Double(x) if negative => Operand::Double(-x),
            positive => positive,
        })
    }

    fn operand(&mut self) -> Result<Operand<'a>> {
        if self.take("{") {
            return self.list("}", Self::operand).map(Operand::List);
        } else if self.take("(") {
            return self.list(")", Self::operand).map(Operand::List);
        } else if self.take("[") {
            // Textures have more than an address here. They are refused by their name, later.
            let mut inner = self.list("]", Self::operand)?;
            return Ok(Operand::Memory(Box::new(match inner.len() {
                1 => inner.remove(0),
                _ => Operand::List(inner),
            })));
        } else if self.take("!") {
            return self.name().map(Operand::Not);
        } else if self
            .token
            .starts_with(|c: char| c == '-' || c.is_ascii_digit())
        {
            return self.literal();
        }
        let mut name = self.name()?;
        if name == "generic" && self.take("(") {
            name = self.name()?;
            self.expect(")")?;
        }
        if self.take("[") {
            let index = self.count()?;
            return self.expect("]").map(|()| Operand::Element(name, index));
        } else if self.take("|") {
            let both = [Operand::Name(name, 0), Operand::Name(self.name()?, 0)];
            return Ok(Operand::Both(Box::new(both)));
        } else if !self.take("+") && self.token != "-" {
            return Ok(Operand::Name(name, 0));
        }
        match self.literal()? {
            Operand::Integer(offset) => Ok(Operand::Name(name, offset)),
            _ => self.refuse("an offset must be an integer"),
        }
    }
}
