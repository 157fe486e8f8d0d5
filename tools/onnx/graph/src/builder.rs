// SPDX-License-Identifier: MIT

//! Turns operations on views of any rank into the chip's commands.

use std::cmp::Reverse;
use std::collections::HashMap;

use vnpu_hw::command::{
    self as hw, BinaryOp, Command, Float, Function, ReduceOp, RowOp, ScatterOp, Shape, TernaryOp,
    Type, UnaryOp, RANK,
};

use crate::error::{ensure, fail};
use crate::fold;
use crate::program::{slot_address, Program, Slot, Tagged};
use crate::series::Trace;
use crate::tensor::{broadcast, count, each_index, Storage, Tensor};
use crate::{room_for, Result};

/// The most elements in a tensor, as a stride has 32 bits.
pub const MAX_ELEMENTS: usize = i32::MAX as usize;
/// The most elements in a tensor that lowering reads, such as a shape.
const MAX_READ: usize = 1 << 16;
/// The most bytes from the host that commands write. More are worth a buffer.
const MAX_WRITTEN: usize = 256;
/// A bound on the memory that each command takes on its way to the device, in copies of itself.
const COPIES: usize = 8;

/// Names a tensor that is made once: its kind, and the numbers that tell it from others of that
/// kind.
pub type Key = (&'static str, Vec<i64>);

/// What lowering needs of the session.
pub trait Services {
    /// Reads the first `size` bytes of an input. The plan then holds only for those values.
    fn read_input(&mut self, index: usize, size: usize) -> Result<Vec<u8>>;
    /// Runs `program` now, and gives the `size` bytes of its one output. The plan then holds only
    /// for the present values of the inputs that it reads.
    fn evaluate(&mut self, program: Program, size: usize) -> Result<Vec<u8>>;
    /// Device memory that lasts as long as the session.
    fn reserve(&mut self, size: usize) -> Result<u64>;
    /// Whether the weight at `address`, which lasts until it is packed, is still there.
    fn holds_unpacked(&self, address: u64) -> bool;
    /// Frees that weight.
    fn free_unpacked(&mut self, address: u64);
    /// What [`Builder::once`] has made.
    fn kept(&mut self) -> &mut HashMap<Key, Tensor>;
    /// The address at which the device reports a bad index of the node being lowered.
    fn index_report(&mut self, node: usize) -> u64;
}

pub struct Builder<'a> {
    pub services: &'a mut dyn Services,
    /// The node being lowered.
    pub node: usize,
    pub trace: Trace,
    commands: Vec<Tagged>,
    slots: Vec<Slot>,
    /// What [`Builder::shared`] has made.
    shared: HashMap<Key, Vec<Tensor>>,
}

pub fn function(op: UnaryOp, alpha: f32, beta: f32) -> Function {
    Function {
        op,
        alpha: Float(alpha.to_bits()),
        beta: Float(beta.to_bits()),
    }
}

/// The type of a result from two operands. Mixed operands stay as wide as the chip computes them,
/// so a formula with `f32` constants is rounded to its node's type only once, at the end.
fn common(a: Type, b: Type) -> Type {
    if a == b {
        a
    } else {
        Type::domain(&[a, b])
    }
}

impl<'a> Builder<'a> {
    pub fn new(services: &'a mut dyn Services) -> Self {
        Self {
            services,
            node: 0,
            trace: Trace::default(),
            commands: Vec::new(),
            slots: Vec::new(),
            shared: HashMap::new(),
        }
    }

    pub fn program(&self) -> Program {
        Program::new(&self.commands, &self.slots)
    }

    /// `x` in memory that lasts as long as the session.
    pub fn resident(&mut self, x: &Tensor) -> Result<Tensor> {
        if let Storage::Resident { .. } = x.storage {
            return Ok(x.clone());
        }
        let resident = self.reserve(x.ty, &x.shape)?;
        self.copy(&resident, x)?;
        Ok(resident)
    }

    /// A new row-major tensor that lasts as long as the session.
    pub fn reserve(&mut self, ty: Type, shape: &[usize]) -> Result<Tensor> {
        let size = count(shape).saturating_mul(ty.size());
        let (address, copy) = (self.services.reserve(size.max(1))?, None);
        Ok(Tensor::dense(
            ty,
            shape,
            Storage::Resident {
                address,
                size,
                copy,
                until_packed: false,
            },
        ))
    }

    /// What `make` computes from constants. Only the session's first call with `key` runs it.
    pub fn once(
        &mut self,
        key: Key,
        make: impl FnOnce(&mut Builder) -> Result<Tensor>,
    ) -> Result<Tensor> {
        if let Some(kept) = self.services.kept().get(&key) {
            return Ok(kept.clone());
        }
        let mut maker = Builder::new(self.services);
        maker.node = self.node;
        let made = make(&mut maker).and_then(|x| maker.resident(&x))?;
        let program = maker.program();
        self.services.evaluate(program, 0)?;
        self.services.kept().insert(key, made.clone());
        Ok(made)
    }

    /// What `make` computes, which several nodes of this lowering need and none writes to. Only the
    /// first call with `key` runs it.
    pub fn shared(
        &mut self,
        key: Key,
        make: impl FnOnce(&mut Self) -> Result<Vec<Tensor>>,
    ) -> Result<Vec<Tensor>> {
        if let Some(made) = self.shared.get(&key) {
            return Ok(made.clone());
        }
        let made = make(self)?;
        self.shared.insert(key, made.clone());
        Ok(made)
    }

    fn in_slot(&mut self, slot: Slot, ty: Type, shape: &[usize]) -> Result<Tensor> {
        ensure!(
            count(shape) <= MAX_ELEMENTS,
            "a tensor of shape {shape:?} has more than {MAX_ELEMENTS} elements"
        );
        self.slots.push(slot);
        Ok(Tensor::dense(
            ty,
            shape,
            Storage::Slot(self.slots.len() - 1),
        ))
    }

    pub fn input(&mut self, index: usize, ty: Type, shape: &[usize]) -> Result<Tensor> {
        self.in_slot(Slot::Input(index), ty, shape)
    }

    /// Makes `x` an output, by having its commands write there if it has the layout.
    pub fn output(&mut self, index: usize, x: &Tensor) -> Result<()> {
        if let Storage::Slot(slot) = x.storage {
            if self.slots[slot] == Slot::Working(x.size()) && x.is_dense() {
                self.slots[slot] = Slot::Output(index);
                return Ok(());
            }
        }
        let output = self.in_slot(Slot::Output(index), x.ty, &x.shape)?;
        self.copy(&output, x)
    }

    /// A new row-major tensor, for commands to fill.
    pub fn working(&mut self, ty: Type, shape: &[usize]) -> Result<Tensor> {
        self.in_slot(
            Slot::Working(count(shape).saturating_mul(ty.size())),
            ty,
            shape,
        )
    }

    /// A new tensor whose dimensions lie in memory in `order`, outermost first.
    pub fn working_in(&mut self, ty: Type, shape: &[usize], order: &[usize]) -> Result<Tensor> {
        let stored: Vec<usize> = order.iter().map(|&d| shape[d]).collect();
        Ok(self.working(ty, &stored)?.unpermute(order))
    }

    /// A new tensor laid out like the first of `operands` that is not broadcast. So channels stay
    /// innermost from one convolution to the next.
    fn working_like(&mut self, ty: Type, operands: &[&Tensor]) -> Result<Tensor> {
        let whole = |x: &&&Tensor| {
            x.shape
                .iter()
                .zip(&x.strides)
                .all(|(&n, &s)| n == 1 || s != 0)
        };
        let model = operands.iter().find(whole).unwrap_or(&operands[0]);
        self.working_in(ty, &model.shape, &model.memory_order())
    }

    pub fn push(&mut self, command: impl Into<Command>) -> Result<()> {
        let command = command.into();
        if let Err(invalid) = command.check() {
            fail!("the chip cannot run {command}: {invalid}");
        }
        if self.commands.len() == self.commands.capacity() {
            // What is done with the commands later cannot fail but by aborting, so try its room now.
            let count = 2 * self.commands.len().max(1);
            room_for::<[Tagged; COPIES]>(count).map(std::hint::black_box)?;
            self.commands.reserve_exact(count / 2);
        }
        self.commands.push((command, self.node));
        Ok(())
    }

    /// The operand for element 0 of `x`, without strides.
    fn locate(&mut self, x: &Tensor) -> Result<hw::Tensor> {
        let start = match &x.storage {
            Storage::Immediate(bits) => return Ok(hw::Tensor::immediate(x.ty, *bits)),
            &Storage::Resident {
                address,
                until_packed,
                ..
            } => {
                let is_there = !until_packed || self.services.holds_unpacked(address);
                ensure!(
                    is_there,
                    "a weight is needed that was freed when it was packed"
                );
                address
            }
            Storage::Slot(slot) => slot_address(*slot),
            Storage::Host(bytes) if bytes.len() > MAX_WRITTEN => {
                self.slots.push(Slot::Table(bytes.clone()));
                slot_address(self.slots.len() - 1)
            }
            Storage::Host(bytes) => {
                self.slots.push(Slot::Working(bytes.len()));
                let start = slot_address(self.slots.len() - 1);
                for (word, dst) in bytes.chunks(8).zip((start..).step_by(8)) {
                    let pattern = word
                        .iter()
                        .rev()
                        .fold(0, |bits, &b| bits << 8 | u64::from(b));
                    self.push(hw::Fill {
                        dst,
                        size: word.len() as u64,
                        pattern,
                    })?;
                }
                start
            }
        };
        let address = start + (x.offset * x.ty.size() as isize) as u64;
        Ok(hw::Tensor::strided(address, x.ty, [0; RANK]))
    }

    /// The operand for `x`, of rank 6 or less, with its dimensions last.
    pub fn operand(&mut self, x: &Tensor) -> Result<hw::Tensor> {
        let mut operand = self.locate(x)?;
        if operand.place == hw::Place::Memory {
            for (stride, d) in operand.strides.iter_mut().rev().zip((0..x.rank()).rev()) {
                *stride = if x.shape[d] > 1 {
                    x.strides[d] as i32
                } else {
                    0
                };
            }
        }
        Ok(operand)
    }

    /// Emits the commands that cover `shape`, which has the rank of all `operands`.
    ///
    /// The last `kept` dimensions go to the chip as they are. The others are put in the memory
    /// order of the first operand and merged where they can be. If too many are left, the outermost
    /// are walked here. If the first operand repeats along one, they keep their order.
    pub fn cover<const N: usize, C: Into<Command>>(
        &mut self,
        shape: &[usize],
        kept: usize,
        operands: [Option<&Tensor>; N],
        make: impl Fn(Shape, [hw::Tensor; N]) -> C,
    ) -> Result<()> {
        if count(shape) == 0 {
            return Ok(());
        }
        let mut located = [hw::Tensor::ABSENT; N];
        for (place, operand) in located.iter_mut().zip(operands) {
            if let Some(operand) = operand {
                *place = self.locate(operand)?;
            }
        }
        let dimension = |d: usize| {
            let stride = |i: usize| match operands[i] {
                Some(x) if located[i].place == hw::Place::Memory => x.strides[d],
                _ => 0,
            };
            (shape[d], std::array::from_fn::<isize, N, _>(stride))
        };
        let free = shape.len() - kept;
        let mut outer: Vec<_> = (0..free).filter(|&d| shape[d] > 1).map(dimension).collect();
        if outer.iter().all(|(_, strides)| strides[0] != 0) {
            outer.sort_by_key(|(_, strides)| Reverse(strides[0].abs()));
        }
        outer.dedup_by(|(extent, strides), (outer_extent, outer_strides)| {
            let merges = (0..N).all(|i| outer_strides[i] == strides[i] * *extent as isize);
            if merges {
                (*outer_extent, *outer_strides) = (*outer_extent * *extent, *strides);
            }
            merges
        });
        outer.extend((free..shape.len()).map(dimension));
        let (walked, given) = outer.split_at(outer.len().saturating_sub(RANK));
        let mut extents = [1; RANK];
        for (d, (extent, strides)) in (RANK - given.len()..).zip(given) {
            ensure!(
                *extent <= MAX_ELEMENTS,
                "shape {shape:?} has more than {MAX_ELEMENTS} elements"
            );
            extents[d] = *extent as u32;
            (0..N).for_each(|i| located[i].strides[d] = strides[i] as i32);
        }
        let mut commands = Vec::new();
        each_index(&walked.iter().map(|d| d.0).collect::<Vec<_>>(), |index| {
            let mut moved = located;
            for (i, operand) in moved.iter_mut().enumerate() {
                let steps = index.iter().zip(walked).map(|(&n, d)| n as isize * d.1[i]);
                let bytes = steps.sum::<isize>() * operand.ty.size() as isize;
                operand.address = operand.address.wrapping_add_signed(bytes as i64);
            }
            commands.push(make(extents, moved));
        });
        commands
            .into_iter()
            .try_for_each(|command| self.push(command))
    }

    /// Writes `src`, broadcast and converted, to `dst`.
    pub fn copy(&mut self, dst: &Tensor, src: &Tensor) -> Result<()> {
        let src = src.broadcast(&dst.shape)?;
        self.cover(&dst.shape, 0, [dst, &src].map(Some), |shape, [dst, src]| {
            hw::Convert { shape, dst, src }
        })
    }

    /// A row-major copy of `x`, which may be written to.
    pub fn duplicate(&mut self, x: &Tensor) -> Result<Tensor> {
        let dst = self.working(x.ty, &x.shape)?;
        self.copy(&dst, x)?;
        Ok(dst)
    }

    /// `x` for a command that takes no immediate.
    pub fn addressable(&mut self, x: &Tensor) -> Result<Tensor> {
        let Storage::Immediate(bits) = x.storage else {
            return Ok(x.clone());
        };
        self.duplicate(&Tensor::filled(x.ty, &[], bits))?
            .broadcast(&x.shape)
    }

    pub fn reshape(&mut self, x: &Tensor, shape: &[usize]) -> Result<Tensor> {
        ensure!(
            x.count() == count(shape),
            "cannot reshape {:?} to {shape:?}",
            x.shape
        );
        match x.view(shape) {
            Some(view) => Ok(view),
            None => Ok(Tensor::dense(x.ty, shape, self.duplicate(x)?.storage)),
        }
    }

    pub fn cast(&mut self, x: &Tensor, ty: Type) -> Result<Tensor> {
        if x.ty == ty {
            return Ok(x.clone());
        }
        if let Some(folded) = fold::cast(ty, x) {
            return Ok(folded);
        }
        let dst = self.working_like(ty, &[x])?;
        self.copy(&dst, x)?;
        Ok(dst)
    }

    pub fn unary(&mut self, function: impl Into<Function>, x: &Tensor) -> Result<Tensor> {
        let function = function.into();
        let ty = match function.op {
            UnaryOp::Not | UnaryOp::IsNan => Type::Bool,
            op if op as u32 > UnaryOp::IsNan as u32 && !x.ty.is_float() => Type::F32,
            _ => x.ty,
        };
        let dst = self.working_like(ty, &[x])?;
        self.cover(&x.shape, 0, [&dst, x].map(Some), |shape, [dst, src]| {
            hw::Unary {
                shape,
                dst,
                src,
                function,
            }
        })?;
        Ok(dst)
    }

    pub fn binary(&mut self, op: BinaryOp, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        let logical = (BinaryOp::Equal as u32..=BinaryOp::Xor as u32).contains(&(op as u32));
        let ty = if logical {
            Type::Bool
        } else {
            common(a.ty, b.ty)
        };
        let shape = broadcast(&a.shape, &b.shape)?;
        let (a, b) = (a.broadcast(&shape)?, b.broadcast(&shape)?);
        if let Some(folded) = fold::binary(op, ty, &a, &b) {
            self.trace.note_binary(op, &a, &b);
            return Ok(folded);
        }
        let dst = self.working_like(ty, &[&a, &b])?;
        self.binary_into(op, &dst, &a, &b)?;
        Ok(dst)
    }

    /// Writes `op(a, b)` to `dst`, which may be `a` itself.
    pub fn binary_into(
        &mut self,
        op: BinaryOp,
        dst: &Tensor,
        a: &Tensor,
        b: &Tensor,
    ) -> Result<()> {
        let (a, b) = (a.broadcast(&dst.shape)?, b.broadcast(&dst.shape)?);
        self.cover(
            &dst.shape,
            0,
            [dst, &a, &b].map(Some),
            |shape, [dst, a, b]| hw::Binary {
                shape,
                dst,
                a,
                b,
                op,
            },
        )
    }

    pub fn ternary(&mut self, op: TernaryOp, ty: Type, [a, b, c]: [&Tensor; 3]) -> Result<Tensor> {
        let shape = broadcast(&broadcast(&a.shape, &b.shape)?, &c.shape)?;
        let (a, b, c) = (
            a.broadcast(&shape)?,
            b.broadcast(&shape)?,
            c.broadcast(&shape)?,
        );
        if let Some(folded) = (op == TernaryOp::Select)
            .then(|| fold::select(ty, &a, &b, &c))
            .flatten()
        {
            return Ok(folded);
        }
        let dst = self.working_like(ty, &[&a, &b, &c])?;
        self.cover(
            &shape,
            0,
            [&dst, &a, &b, &c].map(Some),
            |shape, [dst, a, b, c]| hw::Ternary {
                shape,
                dst,
                a,
                b,
                c,
                op,
            },
        )?;
        Ok(dst)
    }

    pub fn select(&mut self, condition: &Tensor, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        self.ternary(TernaryOp::Select, common(a.ty, b.ty), [condition, a, b])
    }

    /// Reduces `axes`, which are in order and not empty, to extent 1.
    pub fn reduce(&mut self, op: ReduceOp, ty: Type, x: &Tensor, axes: &[usize]) -> Result<Tensor> {
        let mut shape = x.shape.clone();
        axes.iter().for_each(|&axis| shape[axis] = 1);
        let dst = self.working(ty, &shape)?;
        let mut order: Vec<usize> = (0..x.rank()).filter(|d| !axes.contains(d)).collect();
        let free = order.len();
        order.extend(axes);
        let mut src = x.permute(&order);
        let mut merged = src.shape[..free].to_vec();
        merged.push(count(&src.shape[free..]));
        if axes.len() > RANK || src.view(&merged).is_some() {
            src = self.reshape(&src, &merged)?;
        }
        let kept = src.rank() - free;
        let out = dst.permute(&order[..free]).trailing(kept);
        self.cover(
            &src.shape,
            kept,
            [&out, &src].map(Some),
            |shape, [dst, src]| hw::Reduce {
                shape,
                dst,
                src,
                op,
                axes: kept as u32,
            },
        )?;
        Ok(dst)
    }

    /// Applies `op` along `axis`, with an optional scale and bias that broadcast to `x`.
    pub fn rows(
        &mut self,
        op: RowOp,
        x: &Tensor,
        axis: usize,
        affine: [Option<&Tensor>; 2],
        epsilon: f32,
    ) -> Result<Tensor> {
        let last = x.rank() - 1;
        let to_rows = |t: &Tensor| Ok(t.broadcast(&x.shape)?.move_axis(axis, last));
        let [scale, bias] = affine.map(|operand| operand.map(to_rows).transpose());
        let (src, scale, bias) = (to_rows(x)?, scale?, bias?);
        let dst = self.working(x.ty, &src.shape)?;
        let epsilon = Float(epsilon.to_bits());
        let operands = [Some(&dst), Some(&src), scale.as_ref(), bias.as_ref()];
        self.cover(&src.shape, 1, operands, |shape, [dst, src, scale, bias]| {
            hw::Rows {
                shape,
                dst,
                src,
                scale,
                bias,
                op,
                epsilon,
            }
        })?;
        Ok(dst.move_axis(last, axis))
    }

    /// Splits off the last axis of `table`, which indices walk.
    fn lookup(&mut self, table: &Tensor, shape: &[usize]) -> Result<(Tensor, hw::Lookup)> {
        let last = table.rank() - 1;
        let lookup = hw::Lookup {
            indices: hw::Tensor::ABSENT,
            stride: table.strides[last] as i32,
            extent: table.shape[last] as u32,
            report: self.services.index_report(self.node),
        };
        Ok((table.select(last, 0).broadcast(shape)?, lookup))
    }

    /// `result[i] = table[i, indices[i]]`. All but the last axis of `table` broadcast with
    /// `indices`.
    pub fn gather(&mut self, table: &Tensor, indices: &Tensor) -> Result<Tensor> {
        let shape = broadcast(&table.shape[..table.rank() - 1], &indices.shape)?;
        let table = self.addressable(table)?;
        let (src, lookup) = self.lookup(&table, &shape)?;
        let (dst, indices) = (self.working(table.ty, &shape)?, indices.broadcast(&shape)?);
        self.cover(
            &shape,
            0,
            [&dst, &src, &indices].map(Some),
            |shape, [dst, src, indices]| hw::Gather {
                shape,
                dst,
                src,
                lookup: hw::Lookup { indices, ..lookup },
            },
        )?;
        Ok(dst)
    }

    /// `table[i, indices[i]] = op(itself, updates[i])`, in a working tensor.
    pub fn scatter(
        &mut self,
        op: ScatterOp,
        table: &Tensor,
        indices: &Tensor,
        updates: &Tensor,
    ) -> Result<()> {
        let shape = &updates.shape;
        let ((dst, lookup), indices) = (self.lookup(table, shape)?, indices.broadcast(shape)?);
        self.cover(
            shape,
            0,
            [&dst, updates, &indices].map(Some),
            |shape, [dst, src, indices]| hw::Scatter {
                shape,
                dst,
                src,
                lookup: hw::Lookup { indices, ..lookup },
                op,
            },
        )
    }

    pub fn concat(&mut self, parts: &[Tensor], axis: usize) -> Result<Tensor> {
        let mut shape = parts[0].shape.clone();
        shape[axis] = 0;
        for part in parts {
            let same = |d| d == axis || part.shape[d] == shape[d];
            ensure!(
                part.rank() == shape.len() && (0..shape.len()).all(same),
                "cannot join shapes {:?} and {:?} along axis {axis}",
                parts[0].shape,
                part.shape
            );
            shape[axis] += part.shape[axis];
        }
        if let Some(folded) = (axis == 0).then(|| fold::concat(&shape, parts)).flatten() {
            return Ok(folded);
        }
        let largest = parts
            .iter()
            .max_by_key(|part| part.count())
            .unwrap_or(&parts[0]);
        let dst = self.working_in(largest.ty, &shape, &largest.memory_order())?;
        let mut start = 0;
        for part in parts {
            self.copy(&dst.narrow(axis, start, part.shape[axis]), part)?;
            start += part.shape[axis];
        }
        Ok(dst)
    }

    /// The integers from 0 up to `length`.
    pub fn iota(&mut self, length: usize) -> Result<Tensor> {
        if fold::foldable(Type::I64, &[length]) {
            return Ok(Tensor::from_integers(
                Type::I64,
                &[length],
                0..length as i64,
            ));
        }
        let ones = Tensor::filled(Type::I64, &[length], 1);
        let sums = self.rows(RowOp::CumSum, &ones, 0, [None; 2], 0.0)?;
        self.binary(BinaryOp::Sub, &sums, &Tensor::integer(1))
    }

    /// The bits of each element of `x`, which lowering cannot go on without.
    fn read(&mut self, x: &Tensor) -> Result<Vec<u64>> {
        ensure!(
            x.count() <= MAX_READ,
            "a tensor of shape {:?} is too large to be a parameter",
            x.shape
        );
        if let Some(bits) = x.known_bits() {
            return Ok(bits);
        }
        self.trace.has_read = true;
        let input = match x.storage {
            Storage::Slot(slot) if x.offset == 0 && x.is_dense() => Some(&self.slots[slot]),
            _ => None,
        };
        let bytes = if let Some(&Slot::Input(index)) = input {
            self.services.read_input(index, x.size())?
        } else {
            let (commands, slots) = (self.commands.len(), self.slots.len());
            let output = self.in_slot(Slot::Output(0), x.ty, &x.shape)?;
            self.copy(&output, x)?;
            let program = self.program();
            self.commands.truncate(commands);
            self.slots.truncate(slots);
            self.services.evaluate(program, x.size())?
        };
        Ok(bytes
            .chunks(x.ty.size())
            .map(|element| fold::bits(x.ty, element))
            .collect())
    }

    pub fn integers(&mut self, x: &Tensor) -> Result<Vec<i64>> {
        let x = if x.ty.is_float() {
            &self.cast(x, Type::I64)?
        } else {
            x
        };
        Ok(self
            .read(x)?
            .into_iter()
            .map(|bits| fold::to_integer(x.ty, bits))
            .collect())
    }

    pub fn integer(&mut self, x: &Tensor) -> Result<i64> {
        ensure!(
            x.count() == 1,
            "expected one number, not a tensor of shape {:?}",
            x.shape
        );
        Ok(self.integers(x)?[0])
    }

    pub fn floats(&mut self, x: &Tensor) -> Result<Vec<f32>> {
        let x = self.cast(x, Type::F32)?;
        Ok(self
            .read(&x)?
            .into_iter()
            .map(|bits| f32::from_bits(bits as u32))
            .collect())
    }
}
