// SPDX-License-Identifier: MIT

//! What the checker reports, and the checks that a user can choose among.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use vnpu_ptx::SourceLine;

/// A group of [`Kind`]s that is switched on or off as one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Check {
    /// Bounds, use after free, access rights and alignment.
    Memory,
    /// Data races.
    Races,
    /// Uninitialised values.
    Uninitialised,
    /// Barriers, shuffles and votes, and blocks that wait for each other.
    Sync,
    /// Device memory that is never freed.
    Leaks,
}

impl Check {
    /// Every check.
    pub const ALL: [Self; 5] = [
        Self::Memory,
        Self::Races,
        Self::Uninitialised,
        Self::Sync,
        Self::Leaks,
    ];

    /// The name that users give.
    pub fn name(self) -> &'static str {
        ["memory", "races", "uninitialised", "sync", "leaks"][self as usize]
    }
}

/// A set of checks. As text it is their names, with commas between. The default lacks only leaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Checks(u8);

impl Checks {
    /// Whether `check` is in the set.
    pub fn has(self, check: Check) -> bool {
        self.0 & 1 << check as u8 != 0
    }

    /// The set, with `check` added.
    pub fn with(self, check: Check) -> Self {
        Self(self.0 | 1 << check as u8)
    }
}

impl Default for Checks {
    fn default() -> Self {
        let usual = Check::ALL.into_iter().filter(|&it| it != Check::Leaks);
        usual.collect()
    }
}

impl FromIterator<Check> for Checks {
    fn from_iter<I: IntoIterator<Item = Check>>(checks: I) -> Self {
        checks.into_iter().fold(Self(0), Self::with)
    }
}

impl FromStr for Checks {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let find = |name: &str| {
            let found = Check::ALL.into_iter().find(|it| it.name() == name.trim());
            let all = Self::from_iter(Check::ALL);
            found.ok_or_else(|| format!("there is no check `{name}`; there are: {all}"))
        };
        text.split(',').map(find).collect()
    }
}

impl fmt::Display for Checks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let chosen = Check::ALL.into_iter().filter(|&check| self.has(check));
        f.write_str(&Vec::from_iter(chosen.map(Check::name)).join(","))
    }
}

/// A kind of bug.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// An access is outside the object that its pointer was made from, or in no object at all.
    OutOfBounds,
    /// An access is to a buffer that the program has freed.
    UseAfterFree,
    /// A write is to read-only memory.
    ReadOnly,
    /// A read is from a buffer that the program made write-only.
    WriteOnly,
    /// An address is not a multiple of the size of the access.
    Misaligned,
    /// Two threads access the same byte, one of them writes, and nothing orders the two.
    Race,
    /// An uninitialised value decides a branch, is used as an address, or is stored as a result.
    Uninitialised,
    /// Some threads of a block do not come to a barrier.
    DivergentBarrier,
    /// Some lanes that the mask of a shuffle, a vote or `__syncwarp` names do not come to it.
    DivergentWarp,
    /// A block waits for a later one, which need not start until the first has ended. Or it spins on
    /// what nothing can change.
    Deadlock,
    /// A buffer was never freed.
    Leak,
}

impl Kind {
    /// Every kind.
    pub const ALL: [Self; 11] = {
        use Kind::*;
        [
            OutOfBounds,
            UseAfterFree,
            ReadOnly,
            WriteOnly,
            Misaligned,
            Race,
            Uninitialised,
            DivergentBarrier,
            DivergentWarp,
            Deadlock,
            Leak,
        ]
    };

    /// The name in reports, in JSON and in suppressions.
    pub fn name(self) -> &'static str {
        match self {
            Self::OutOfBounds => "out-of-bounds",
            Self::UseAfterFree => "use-after-free",
            Self::ReadOnly => "read-only",
            Self::WriteOnly => "write-only",
            Self::Misaligned => "misaligned",
            Self::Race => "race",
            Self::Uninitialised => "uninitialised",
            Self::DivergentBarrier => "divergent-barrier",
            Self::DivergentWarp => "divergent-warp",
            Self::Deadlock => "deadlock",
            Self::Leak => "leak",
        }
    }

    /// The check that finds it.
    pub fn check(self) -> Check {
        use Kind::*;
        match self {
            OutOfBounds | UseAfterFree | ReadOnly | WriteOnly | Misaligned => Check::Memory,
            Race => Check::Races,
            Uninitialised => Check::Uninitialised,
            DivergentBarrier | DivergentWarp | Deadlock => Check::Sync,
            Leak => Check::Leaks,
        }
    }
}

/// What a thread was doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    /// A load.
    Read,
    /// A store.
    Write,
    /// An atomic update.
    Atomic,
    /// Choosing a branch.
    Branch,
    /// Using a value as an address.
    Address,
    /// Waiting at a barrier.
    Barrier,
    /// A shuffle.
    Shuffle,
    /// A vote.
    Vote,
    /// `__syncwarp`.
    SyncWarp,
    /// Ending.
    Exit,
}

/// One thread's part in a finding.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Side {
    /// What it did.
    pub action: Action,
    /// The size of its access, or zero if it made none.
    pub bytes: u32,
    /// Where it did that.
    pub source: Option<SourceLine>,
    /// Its block's place in the grid.
    pub block: [u32; 3],
    /// Its place in the block.
    pub thread: [u32; 3],
}

/// A kind of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Space {
    /// Buffers and `__device__` variables.
    Global,
    /// `__constant__` variables, and the kernel's parameters.
    Constant,
    /// A block's memory, which OpenCL calls local.
    Shared,
    /// A thread's memory, which CUDA calls local.
    Private,
}

/// A buffer, an array or a variable, and a place in it or near it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Object {
    /// The memory that it is in.
    pub space: Space,
    /// Words that name it, such as "the buffer of argument 2" or "the shared array `tile`".
    pub name: String,
    /// Its size in bytes.
    pub size: u64,
    /// Where the access starts, in bytes from the start of the object.
    pub offset: i64,
}

/// A bug at one place. All but the count describe the first time that it was seen.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    /// The kind of bug.
    pub kind: Kind,
    /// The kernel's name in the source. A leak has none.
    pub kernel: Option<String>,
    /// The thread that met the bug. A leak has none.
    pub at: Option<Side>,
    /// The earlier access of a race, the read that gave an uninitialised value, a thread that
    /// stayed away from a barrier or a shuffle, or the write that a block waits for.
    pub other: Option<Side>,
    /// The memory that was accessed, or that an uninitialised value came from.
    pub object: Option<Object>,
    /// A sentence with what the other fields cannot say, or nothing.
    pub detail: String,
    /// How often it happened, counted once for each thread.
    pub count: u64,
}

impl Finding {
    /// What the findings of one place have in common. A race is the same whichever side came first,
    /// and leaks are the same if their sizes are.
    pub(crate) fn place(&self) -> impl std::hash::Hash + Eq {
        let place = |side: &Option<Side>| {
            let side = side.as_ref()?;
            let line = side.source.as_ref().map(|it| (it.file.clone(), it.line));
            Some((line, side.action as u8))
        };
        let mut sides = [place(&self.at), None];
        if self.kind == Kind::Race {
            sides[1] = place(&self.other);
            sides.sort();
        }
        let leaked = self.object.as_ref().filter(|_| self.kind == Kind::Leak);
        let size = leaked.map(|object| object.size);
        (self.kind, self.kernel.clone(), sides, size)
    }
}
