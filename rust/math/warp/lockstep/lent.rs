// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Does a block's access to device memory in place, if it lies in a page that the model has lent.

use vnpu_hw::address::LARGE_PAGE_SIZE;
use vnpu_hw::loan::Loan;
use vnpu_hw::lockstep::WINDOW;
use vnpu_hw::warp::Core;
use zerocopy::IntoBytes;

/// Runs that are a multiple of this are copied in such pieces, with no call.
const PIECE: usize = 64;

/// # Safety
///
/// As for [`core::ptr::copy_nonoverlapping`].
#[inline(always)]
unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    if len % PIECE != 0 {
        // SAFETY: As the caller promises.
        return unsafe { core::ptr::copy_nonoverlapping(from, to, len) };
    }
    for piece in 0..len / PIECE {
        // SAFETY: The piece is within the caller's ranges, and any bytes are valid as such.
        unsafe {
            let bytes = from.cast::<[u8; PIECE]>().add(piece).read();
            to.cast::<[u8; PIECE]>().add(piece).write(bytes);
        }
    }
}

/// Moves [`Core::runs`] between the window and `loans`, which are those of [`Core::pages`].
#[inline(always)]
pub(super) fn serve(core: &mut Core, loans: &[Loan<'_>]) -> Option<()> {
    let runs = &core.runs;
    let index = core.pages.find(runs.address)?;
    let (loan, stores) = (loans.get(index)?, runs.stores != 0);
    let [count, len, pitch] = [runs.count, runs.len, runs.pitch].map(|it| it as usize);
    let offset = (runs.address % LARGE_PAGE_SIZE) as usize;
    let last = count.checked_sub(1)?.checked_mul(pitch)?;
    let is_inside = last.checked_add(offset)?.checked_add(len)? <= loan.size();
    let is_writable = core.pages.writable.wrapping_shr(index as u32) & 1 != 0 && loan.is_writable();
    (is_inside && (is_writable || !stores)).then_some(())?;
    let window = core.shared.as_mut_bytes().get_mut(WINDOW as usize..)?;
    let window = window.get_mut(..count.checked_mul(len)?)?.as_mut_ptr();

    for run in 0..count {
        // SAFETY: The last run ends within the loan and within the window, so all do. A store's loan
        // is writable. Lent memory is never scratch memory, so the two do not overlap.
        unsafe {
            let there = loan
                .start()
                .add(offset.wrapping_add(run.wrapping_mul(pitch)));
            let here = window.add(run.wrapping_mul(len));
            match stores {
                true => copy(here, there.cast_mut(), len),
                false => copy(there, here, len),
            }
        }
    }
    let moved = &mut core.pages.moved[usize::from(stores)];
    *moved = moved.wrapping_add(runs.asked);
    Some(())
}
