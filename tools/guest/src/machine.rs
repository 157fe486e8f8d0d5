// SPDX-License-Identifier: MIT

//! The two kinds of machine that a guest can be.

/// What a guest's kernel runs on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Machine {
    /// A PC under QEMU. Without KVM, programs are emulated
    Qemu,
    /// User-Mode Linux. Programs run at native speed, and the chip is the soft one
    Uml,
}

impl Machine {
    /// The value of `--machine`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Qemu => "qemu",
            Self::Uml => "uml",
        }
    }
}
