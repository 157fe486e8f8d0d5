// SPDX-License-Identifier: MIT

//! Turns PTX text into a syntax tree.

use std::collections::HashSet;

use crate::lines::{is_debug_label, Locations};
use crate::syntax::{Function, Instruction, Module, Operand, Space, Statement, Type, Variable};
use crate::Refusal;

type Result<T> = std::result::Result<T, Refusal>;

/// Bounds the parser's recursion, and with the depth of calls, that of lowering.
const MAX_NESTING: u32 = 12;
const MAX_VARIABLE_BYTES: u32 = 1 << 30;
const MAX_ALIGN: u32 = 4096;

pub fn parse(text: &str) -> Result<Module<'_>> {
    let mut parser = Parser {
        // An editor may add the mark, and a C program may count the end of its string.
        rest: text.trim_start_matches('\u{feff}').trim_end_matches('\0'),
        token: "",
        line: 1,
        nesting: 0,
        locations: Locations::default(),
    };
    parser.next();
    parser.module()
}

#[derive(Clone)]
struct Parser<'a> {
    rest: &'a str,
    /// The token to be taken next: a word, a string or one other character. Empty at the end.
    token: &'a str,
    line: u32,
    nesting: u32,
    locations: Locations,
}

fn is_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || "_$%.".contains(c)
}

/// The length of the word that `text` starts with. It includes qualifiers, as in `ld.L2::128B.u32`.
fn word_bytes(text: &str) -> usize {
    let mut rest = text.trim_start_matches(is_word);
    while let Some(qualifier) = rest.strip_prefix("::") {
        rest = qualifier.trim_start_matches(is_word);
    }
    text.len() - rest.len()
}

fn number(token: &str) -> Option<Operand<'static>> {
    let hex = |digits| u64::from_str_radix(digits, 16).ok();
    let integer = |digits: &str, radix| {
        let value = u64::from_str_radix(digits.trim_end_matches('U'), radix).ok()?;
        Some(Operand::Integer(value as i64))
    };
    match token.split_at_checked(2) {
        Some(("0f" | "0F", bits)) => {
            Some(Operand::Single(f32::from_bits(hex(bits)?.try_into().ok()?)))
        }
        Some(("0d" | "0D", bits)) => Some(Operand::Double(f64::from_bits(hex(bits)?))),
        Some(("0x" | "0X", digits)) => integer(digits, 16),
        Some(("0b" | "0B", digits)) => integer(digits, 2),
        _ if token.contains('.') => token.parse().ok().map(Operand::Double),
        _ => integer(token, if token.starts_with('0') { 8 } else { 10 }),
    }
}

impl<'a> Parser<'a> {
    fn advance(&mut self, bytes: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(bytes);
        self.line += taken.bytes().filter(|&byte| byte == b'\n').count() as u32;
        self.rest = rest;
        taken
    }

    /// Takes the opening of `skip` bytes and everything through `end`.
    fn advance_through(&mut self, skip: usize, end: &str) -> &'a str {
        let found = self.rest[skip..].find(end);
        self.advance(found.map_or(self.rest.len(), |at| skip + at + end.len()))
    }

    fn next(&mut self) -> &'a str {
        let token = loop {
            self.advance(self.rest.len() - self.rest.trim_start().len());
            match self.rest.chars().next() {
                Some('/') if self.rest.starts_with("//") => self.advance_through(2, "\n"),
                Some('/') if self.rest.starts_with("/*") => self.advance_through(2, "*/"),
                Some('"') => break self.advance_through(1, "\""),
                Some(c) if is_word(c) => {
                    match self.advance(word_bytes(self.rest)) {
                        // Debugging directives end with their line.
                        ".file" => self.advance_through(0, "\n"),
                        ".loc" => {
                            let operands = self.advance_through(0, "\n");
                            self.locations.follow(operands);
                            operands
                        }
                        // Such a label may be in the middle of a call. Elsewhere it would split
                        // a block, and so change the code.
                        word if is_debug_label(word) && self.rest.starts_with(':') => {
                            self.advance(1)
                        }
                        word => break word,
                    }
                }
                other => break self.advance(other.map_or(0, char::len_utf8)),
            };
        };
        std::mem::replace(&mut self.token, token)
    }

    fn refuse<T>(&self, reason: impl Into<String>) -> Result<T> {
        let name = match self.token {
            "" => "end of file",
            token => token,
        };
        Err(Refusal::new(self.line, name, reason))
    }

    fn take(&mut self, token: &str) -> bool {
        let found = self.token == token;
        if found {
            self.next();
        }
        found
    }

    /// Takes the token if `read` makes something of it.
    fn take_with<T>(&mut self, read: impl FnOnce(&'a str) -> Option<T>) -> Option<T> {
        read(self.token).inspect(|_| {
            self.next();
        })
    }

    fn expect_with<T>(&mut self, what: &str, read: impl FnOnce(&'a str) -> Option<T>) -> Result<T> {
        match self.take_with(read) {
            Some(found) => Ok(found),
            None if self.token.starts_with('.') => self.refuse("not supported here"),
            None => self.refuse(format!("expected {what}")),
        }
    }

    fn expect(&mut self, token: &str) -> Result<()> {
        if self.take(token) {
            return Ok(());
        }
        self.expect_with(&format!("`{token}`"), |_| None)
    }

    fn name(&mut self) -> Result<&'a str> {
        let opens_name = |c: char| is_word(c) && c != '.' && !c.is_ascii_digit();
        self.expect_with("a name", |token| {
            token.starts_with(opens_name).then_some(token)
        })
    }

    fn count(&mut self) -> Result<u32> {
        self.expect_with("a count", |token| match number(token)? {
            Operand::Integer(n) => n.try_into().ok(),
            _ => None,
        })
    }

    fn ty(&mut self) -> Result<Type> {
        self.expect_with("a type", |token| Type::parse(token.strip_prefix('.')?))
    }

    fn space(&mut self) -> Option<Space> {
        self.take_with(|token| Space::parse(token.strip_prefix('.')?))
    }

    fn nested<T>(&mut self, inner: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.nesting == MAX_NESTING {
            return self.refuse("nested too deeply");
        }
        self.nesting += 1;
        let result = inner(self);
        self.nesting -= 1;
        result
    }

    /// Items with commas between them, through the token `end`.
    fn list<T>(&mut self, end: &str, item: fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.take(end) {
            if !items.is_empty() && !self.take(",") {
                return self.refuse(format!("expected `,` or `{end}`"));
            }
            items.push(self.nested(item)?);
        }
        Ok(items)
    }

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
