// SPDX-License-Identifier: MIT

//! Reads PTX's special registers.
//!
//! None depends on the engine or on the time of day, so a launch gives the same bits on every run.

use vnpu_hw::isa::{LaunchWord, Opcode, ThreadWord, LANES};
use vnpu_hw::launch::MAX_WARPS;

use super::Lowering;
use crate::ir::Words;

impl Lowering<'_> {
    pub fn thread(&mut self, word: ThreadWord) -> Words {
        self.modified(Opcode::Thread, word as u8, &[])
    }

    /// The number of threads in a block.
    pub fn block_threads(&mut self) -> Words {
        let [x, y, z] = [0, 1, 2].map(|axis| Words::launch_word(LaunchWord::BlockSize, axis));
        let plane = self.mul(x, y);
        self.mul(plane, z)
    }

    fn lane(&mut self) -> Words {
        let index = self.thread(ThreadWord::Index);
        self.mask(index, 31)
    }

    pub fn special_register(&mut self, name: &str) -> Option<Words> {
        if let Some((vector, axis)) = name.split_once('.') {
            let axis = ["x", "y", "z"].iter().position(|&name| name == axis)?;
            return Some(match vector {
                "%tid" => self.thread([ThreadWord::X, ThreadWord::Y, ThreadWord::Z][axis]),
                "%ntid" => Words::launch_word(LaunchWord::BlockSize, axis as u16),
                "%ctaid" => Words::launch_word(LaunchWord::Block, axis as u16),
                "%nctaid" => Words::launch_word(LaunchWord::GridSize, axis as u16),
                _ => return None,
            });
        } else if let Some(index) = name.strip_prefix("%envreg") {
            return match index.parse().ok()? {
                index @ ..8 => Some(Words::launch_word(LaunchWord::Environment, index)),
                8..32 => Some(0.into()),
                _ => None,
            };
        } else if let Some(relation) = name.strip_prefix("%lanemask_") {
            let (bits, inverted) = match relation {
                "eq" => (1, false),
                "ge" | "lt" => (!0, relation == "lt"),
                "gt" | "le" => (!1, relation == "le"),
                _ => return None,
            };
            let lane = self.lane();
            let mask = self.shift_left(Words::from(bits), lane);
            return Some(if inverted { self.not(mask) } else { mask });
        }
        Some(match name {
            "WARP_SZ" => (LANES as u32).into(),
            "%laneid" => self.lane(),
            "%warpid" => {
                let index = self.thread(ThreadWord::Index);
                self.shift_right(false, index, 5.into())
            }
            "%nwarpid" => (MAX_WARPS as u32).into(),
            "%smid" | "%gridid" => Words::constant(0, 2),
            "%nsmid" => 1.into(),
            "%clock" | "%clock64" | "%globaltimer" | "%globaltimer_lo" => {
                self.thread(ThreadWord::Clock)
            }
            "%clock_hi" | "%globaltimer_hi" => self.thread(ThreadWord::Clock)[1].into(),
            "%total_smem_size" => self.thread(ThreadWord::SharedBytes),
            "%dynamic_smem_size" => {
                let total = self.thread(ThreadWord::SharedBytes);
                self.sub(total, self.dynamic_shared.into())
            }
            _ => return None,
        })
    }
}
