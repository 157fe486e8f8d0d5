// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Works out which thread made a launch fault or fail, from the state that it has left.
//!
//! The interpreter checks a warp's lanes together, and does not keep which one was at fault.
//! Looking for it afterwards costs a kernel that works nothing.

use super::{core, RUNNING};
use crate::{
    port::Trap,
    work::{Progress, Resident},
};
use vnpu_hw::{
    isa::{self, Access, Atomic, Instruction, Opcode, LANES, SHARED_WINDOW},
    launch::MAX_WARPS,
    slot::{Cause, Site},
    warp::{members, wide, Core, Stop, LINE, LINES},
};

/// The thread and the instruction that raised `trap`, if it came from the running launch's code.
#[cold]
pub(crate) fn find_site(
    scratch: &mut [u8],
    progress: &Progress,
    resident: Resident,
    trap: Trap,
) -> Option<Site> {
    if progress.launch != RUNNING || resident != Resident::Kernel {
        return None;
    }
    let core = core(scratch).ok()?;
    let state = &core.state;
    let (index, lane, instruction) = if state.current as usize >= MAX_WARPS {
        // Requests are served in the order of warps and lanes, so the first that waits has failed.
        let index = members(state.waiting).next()?;
        let warp = &state.warps[index % MAX_WARPS];
        let lane = members(warp.pending).next()?;
        (index, lane, warp.pc.wrapping_sub(1))
    } else if trap.cause == Cause::BadKernel && core.stop == Stop::Trap as u32 {
        let index = state.current as usize;
        let first = || members(state.warps[index % MAX_WARPS].active).next();
        (index, stray_lane(core).or_else(first)?, core.pc as u32)
    } else {
        return None;
    };
    Some(Site {
        valid: 1,
        block: state.block,
        thread: (index % MAX_WARPS * LANES + lane % LANES) as u32,
        instruction,
    })
}

/// If the trap is about an address in shared memory or the argument bank, the first active lane
/// of the current warp that has such an address.
fn stray_lane(core: &Core) -> Option<usize> {
    let (state, pc) = (&core.state, core.pc as usize);
    let instruction = Instruction(core.lines[pc / LINE % LINES][pc % LINE]);
    let (opcode, modifier) = (instruction.opcode()?, instruction.modifier());
    let (access, offset) = match opcode {
        Opcode::Atomic | Opcode::AtomicShared => (Atomic::decode(modifier)?.access(), 0),
        _ => (Access::decode(modifier)?, instruction.offset()),
    };
    let is_generic = matches!(opcode, Opcode::Load | Opcode::Store | Opcode::Atomic);
    let trap = isa::Trap::decode(core.trap as u8)?;
    let index = state.current as usize % MAX_WARPS;
    let row = instruction.rebased(index.wrapping_mul(state.registers as usize))[1];
    members(state.warps[index].active).find(|&lane| {
        let address = wide(&core.rows, row, lane).wrapping_add_signed(offset.into());
        let end = u64::from(address as u32) + u64::from(access.bytes());
        match trap {
            _ if is_generic && address >> 32 != SHARED_WINDOW.into() => false,
            isa::Trap::SharedAddress => end > state.shared_bytes.into(),
            isa::Trap::ArgumentAddress => end > u64::from(state.argument_words) * 4,
            isa::Trap::Misaligned => address & u64::from(access.bytes()).wrapping_sub(1) != 0,
            _ => false,
        }
    })
}
