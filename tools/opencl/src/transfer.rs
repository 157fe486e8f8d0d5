// SPDX-License-Identifier: MIT

//! Copies and fills, as commands for a copy engine or as work for the CPU.
//!
//! Every copy is of a box: a row of bytes, times rows, times slices.

use std::{ptr, slice};

use libvnpu::command::{Command, CopyBytes, Fill};
use libvnpu::Pitched;
pub use libvnpu::Region;
use opencl_sys::*;

use crate::memory::Memory;
use crate::object::Ref;
use crate::{require, Result};

/// What a copy reads or writes.
#[derive(Clone)]
pub enum Space {
    Buffer(Ref<Memory>),
    /// The process's memory, from address 0.
    Process,
}

/// One end of a copy.
#[derive(Clone)]
pub struct Side {
    pub space: Space,
    start: usize,
    /// From the start to past the last byte.
    extent: usize,
    /// Bytes from one row to the next, and from one slice to the next.
    pub pitches: [usize; 2],
}

impl Side {
    /// `size` bytes from `start` on.
    pub fn linear(space: Space, start: usize, size: usize) -> Result<Self> {
        Self::boxed(space, start, [0; 3], [0; 2], [size, 1, 1])
    }

    /// The box at `origin` in an array at `base`. A pitch of zero is the least that fits.
    pub fn boxed(
        space: Space,
        base: usize,
        origin: Region,
        pitches: [usize; 2],
        region: Region,
    ) -> Result<Self> {
        let locate = || {
            let pitch = |given, least| match given {
                0 => Some(least),
                given => (given >= least).then_some(given),
            };
            let row = pitch(pitches[0], region[0])?;
            let slice = pitch(pitches[1], row.checked_mul(region[1])?)?;
            slice.is_multiple_of(row).then_some(())?;
            let array = Pitched {
                address: 0,
                pitches: [row, slice],
            };
            let (start, extent) = (
                base.checked_add(array.offset(origin)?)?,
                array.extent(region)?,
            );
            start
                .checked_add(extent)
                .map(|_| (start, extent, [row, slice]))
        };
        let (start, extent, pitches) = locate().ok_or(CL_INVALID_VALUE)?;
        match &space {
            Space::Buffer(memory) => memory.check_range(start, extent)?,
            Space::Process => require(base != 0, CL_INVALID_VALUE)?,
        }
        Ok(Self {
            space,
            start,
            extent,
            pitches,
        })
    }

    /// Where it starts for the context's member at `place`.
    pub fn address(&self, place: usize) -> u64 {
        match &self.space {
            Space::Buffer(memory) => memory.address(place) + self.start as u64,
            Space::Process => self.start as u64,
        }
    }

    /// Where it lies for the context's member at `place`.
    fn pitched(&self, place: usize) -> Pitched {
        Pitched {
            address: self.address(place),
            pitches: self.pitches,
        }
    }

    /// The offset of each row from the start, in rising order.
    fn rows(&self, region: Region) -> impl Iterator<Item = usize> {
        self.pitched(0).rows(region)
    }

    /// Where it starts in the process, if it is in memory that needs no sync calls.
    fn pointer(&self) -> Option<*mut u8> {
        let base = match &self.space {
            Space::Buffer(memory) => memory
                .host_pointer()
                .filter(|_| memory.buffer().is_none())?,
            Space::Process => 0,
        };
        Some(ptr::with_exposed_provenance_mut(base + self.start))
    }

    /// The buffer that it is in, and where it starts there.
    fn in_buffer(&self) -> Option<(&libvnpu::Buffer, usize)> {
        match &self.space {
            Space::Buffer(memory) => Some((memory.buffer()?, memory.origin + self.start)),
            Space::Process => None,
        }
    }
}

/// A copy.
#[derive(Clone)]
pub struct Transfer {
    pub to: Side,
    pub from: Side,
    pub region: Region,
}

impl Transfer {
    /// A copy of `size` bytes, between spaces and offsets.
    pub fn linear(to: (Space, usize), from: (Space, usize), size: usize) -> Result<Self> {
        Ok(Self {
            to: Side::linear(to.0, to.1, size)?,
            from: Side::linear(from.0, from.1, size)?,
            region: [size, 1, 1],
        })
    }

    pub fn bytes(&self) -> usize {
        self.region.iter().product()
    }

    /// Whether some byte is both read and written.
    pub fn overlaps(&self) -> bool {
        let is_same_space = match (&self.to.space, &self.from.space) {
            (Space::Buffer(to), Space::Buffer(from)) => to.shares_storage(from),
            (Space::Process, Space::Process) => true,
            _ => false,
        };
        let [to, from] = [&self.to, &self.from].map(|side| side.address(0) as usize);
        if !is_same_space || to >= from + self.from.extent || from >= to + self.to.extent {
            return false;
        }
        let width = self.region[0];
        let mut read = self.from.rows(self.region).map(|row| from + row).peekable();
        self.to
            .rows(self.region)
            .map(|row| to + row)
            .any(|written| {
                while read.next_if(|row| row + width <= written).is_some() {}
                read.peek().is_some_and(|&row| row < written + width)
            })
    }

    /// The commands that do it on the context's member at `place`.
    pub fn commands(&self, place: usize) -> Vec<Command> {
        let from = self.from.pitched(place);
        self.to.pitched(place).copy_from(&from, self.region)
    }

    /// Whether the CPU can do it: at most one side is in a buffer of the device's.
    pub fn suits_cpu(&self) -> bool {
        self.to.pointer().or(self.from.pointer()).is_some()
    }

    /// Does it on the CPU, if it [suits](Self::suits_cpu) that.
    ///
    /// # Safety
    ///
    /// The sides in the process's memory are valid for the access, and nothing else writes to them.
    pub unsafe fn run(&self) -> libvnpu::Result<()> {
        let width = self.region[0];
        for (to, from) in self.to.rows(self.region).zip(self.from.rows(self.region)) {
            let pointer = |side: &Side, row| side.pointer().map(|start| start.wrapping_add(row));
            let (dst, src) = (pointer(&self.to, to), pointer(&self.from, from));
            // SAFETY: Each pointer is to a row of a side, for which the caller vouches.
            unsafe {
                match (dst, src, self.to.in_buffer().or(self.from.in_buffer())) {
                    (Some(dst), Some(src), _) => ptr::copy(src, dst, width),
                    (Some(dst), _, Some((buffer, start))) => {
                        buffer.read(start + from, slice::from_raw_parts_mut(dst, width))?
                    }
                    (_, Some(src), Some((buffer, start))) => {
                        buffer.write(start + to, slice::from_raw_parts(src, width))?
                    }
                    _ => unreachable!("the copy suits the CPU"),
                }
            }
        }
        Ok(())
    }
}

/// The commands that fill `size` bytes at `dst` with `pattern`, whose length divides `size` and is a
/// power of two.
pub fn fill(dst: u64, size: u64, pattern: &[u8]) -> Vec<Command> {
    let fill = |at: u64, size, bytes: &[u8]| {
        let pattern = u64::from_le_bytes(std::array::from_fn(|index| bytes[index % bytes.len()]));
        Command::from(Fill {
            dst: dst + at,
            size,
            pattern,
        })
    };
    if pattern.len() <= 8 || size == 0 {
        return vec![fill(0, size, pattern)];
    }
    // The engine's patterns have 8 bytes. So write this one once, and keep doubling what is there.
    let words = pattern.chunks(8).zip((0..).step_by(8));
    let mut commands: Vec<_> = words.map(|(word, at)| fill(at, 8, word)).collect();
    let mut done = pattern.len() as u64;
    while done < size {
        let more = done.min(size - done);
        commands.push(
            CopyBytes {
                dst: dst + done,
                src: dst,
                size: more,
            }
            .into(),
        );
        done += more;
    }
    commands
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn boxes_overlap_just_if_they_share_a_byte() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut outcomes = HashSet::new();
        for _ in 0..2000 {
            let region = [(); 3].map(|()| random.usize(1..4));
            let [to, from] = [(); 2].map(|()| {
                let row = region[0] + random.usize(..4);
                let pitches = [row, row * (region[1] + random.usize(..2))];
                Side::boxed(Space::Process, random.usize(1..30), [0; 3], pitches, region).unwrap()
            });
            let bytes = |side: &Side| -> HashSet<_> {
                let rows = side.rows(region).map(|row| side.start + row);
                rows.flat_map(|row| row..row + region[0]).collect()
            };
            let expected = !bytes(&to).is_disjoint(&bytes(&from));
            assert_eq!(Transfer { to, from, region }.overlaps(), expected);
            outcomes.insert(expected);
        }
        assert_eq!(outcomes.len(), 2);
    }
}
