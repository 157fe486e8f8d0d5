// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The engines' arithmetic: the only hard-float code in the module.
//!
//! Every path gives the same bits. Sums have a fixed order, an FMA is on every path or on
//! none, the transcendental functions are our own, and NaNs are made canonical.
//!
//! Only the products, transposition and the warp interpreter are written with intrinsics. The other
//! loops are plain code, inlined into one function for each instruction set and vectorised there by
//! the compiler.
//!
//! Nothing here may panic, since it runs with the kernel's FPU section open: what could go wrong
//! gives `None`, and index arithmetic wraps before it is checked.

mod arrange;
mod cast;
mod depthwise;
mod elementwise;
pub mod float;
mod matrix;
mod multiply;
mod power;
mod reduce;
mod rows;
mod scratch;
mod stream;
mod vector;
mod warp;
mod weights;

use matrix::Reach;
use vnpu_hw::tile::{Call, Step};

/// An instruction set that this processor has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Simd(Level);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Level {
    #[cfg(not(MODULE))]
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
}

#[cfg(not(MODULE))]
impl Simd {
    /// Every instruction set that this processor has, slowest first.
    pub fn available() -> Vec<Self> {
        let mut levels = vec![Self(Level::Portable)];
        #[cfg(target_arch = "x86_64")]
        {
            use std::arch::is_x86_feature_detected as has;
            let bits = has!("bmi1") && has!("bmi2") && has!("popcnt");
            if bits && has!("avx2") && has!("fma") {
                levels.push(Self(Level::Avx2));
            }
            let avx512 = bits && has!("avx512f") && has!("avx512bw") && has!("avx512dq");
            if avx512 && has!("avx512vl") && has!("avx512vnni") {
                levels.push(Self(Level::Avx512));
            }
        }
        levels
    }

    /// The fastest instruction set that this processor has.
    pub fn best() -> Self {
        static BEST: std::sync::OnceLock<Simd> = std::sync::OnceLock::new();
        *BEST.get_or_init(|| Self::available().pop().unwrap_or(Self(Level::Portable)))
    }
}

impl Simd {
    /// Does one step with this instruction set.
    pub fn run(self, call: &mut Call<'_>) {
        if let Step::Warps { budget, lockstep } = *call.step {
            let loans = lockstep.then_some(call.lent);
            call.done = warp::run(self, call.scratch, budget, loans).is_some();
        } else {
            self.run_command(call);
        }
    }

    /// Apart, so that a kernel's many short steps do not pay for its frame.
    #[inline(never)]
    fn run_command(self, call: &mut Call<'_>) {
        let done = match self.0 {
            // SAFETY: The portable code needs no particular instructions.
            #[cfg(not(MODULE))]
            Level::Portable => unsafe { step::<vector::Portable, vector::Portable>(call) },
            // SAFETY: A `Simd` is made only for instructions that the processor has.
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => unsafe { step_avx2(call) },
            // SAFETY: As above.
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => unsafe { step_avx512(call) },
        };
        call.done = done.is_some();
    }
}

/// Does one step with the fastest instruction set.
#[cfg(not(MODULE))]
pub fn run(call: &mut Call<'_>) {
    Simd::best().run(call);
}

/// The module's entry: does one step.
///
/// # Safety
///
/// `call` is a `&mut Call`. The processor has AVX2 and FMA, and the caller is inside an FPU section
/// with the default MXCSR. If `avx512`, it also has that set's parts F, BW, DQ, VL and VNNI.
#[cfg(MODULE)]
#[no_mangle]
pub unsafe extern "C" fn vnpu_math_run(call: *mut core::ffi::c_void, avx512: bool) {
    let level = if avx512 { Level::Avx512 } else { Level::Avx2 };
    // SAFETY: The caller passes a `&mut Call`.
    Simd(level).run(unsafe { &mut *call.cast() });
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,fma")]
unsafe fn step_avx2(call: &mut Call<'_>) -> Option<()> {
    // SAFETY: This function's own features are those that `Avx2` needs.
    unsafe { step::<vector::Avx2, vector::Avx2>(call) }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")]
unsafe fn step_avx512(call: &mut Call<'_>) -> Option<()> {
    // SAFETY: This function's own features are those that `Avx512` needs, and imply `Avx2`'s.
    unsafe { step::<vector::Avx512, vector::Avx2>(call) }
}

/// `Narrow` is for rows that are too short for `V`.
///
/// # Safety
///
/// The processor has the instructions of both.
#[inline(always)]
unsafe fn step<V: vector::Vector, Narrow: vector::Vector>(call: &mut Call<'_>) -> Option<()> {
    let (scratch, carry) = (&mut *call.scratch, &mut *call.carry);
    match *call.step {
        Step::Arrange {
            size,
            extents,
            dst,
            src,
        } => arrange::run(scratch, size, &extents, &dst, &src),
        Step::Cast { dst, to, src, from } => cast::run(scratch, dst, to, src, from),
        Step::Unary {
            function,
            domain,
            x,
        } => elementwise::unary(scratch, function, domain, x),
        Step::Binary { op, domain, x, y } => elementwise::binary(scratch, op, domain, x, y),
        Step::Ternary {
            op,
            domain,
            x,
            y,
            z,
        } => elementwise::ternary(scratch, op, domain, [x, y, z]),
        Step::Reduce {
            op,
            domain,
            dst,
            x,
            piece,
        } => reduce::run(scratch, carry, op, domain, dst, x, piece),
        Step::Rows {
            op,
            domain,
            epsilon,
            x,
            piece,
            pass,
        } => {
            let row = rows::Row {
                op,
                epsilon: f32::from_bits(epsilon.0),
                piece,
            };
            row.run(scratch, carry, domain, x, pass)
        }
        // SAFETY: The caller vouches for `V`.
        Step::Multiply(ref block) => unsafe { multiply::run::<V>(scratch, call.lent, block) },
        // SAFETY: As above.
        Step::Expand { panel, bits, dst } => unsafe {
            weights::expand::<V>(scratch, call.lent, &panel, &bits, dst)
        },
        // SAFETY: As above.
        Step::MultiplyRows(product) => unsafe {
            weights::multiply::<V>(scratch, call.lent, &product)
        },
        Step::Round {
            x,
            depth,
            block,
            dst,
        } => weights::round(scratch, x, depth, block, dst),
        // SAFETY: The caller vouches for both vectors.
        Step::Depthwise(ref step) => unsafe {
            depthwise::run::<V, Narrow>(Reach::new(scratch, call.lent), step)
        },
        Step::Weigh {
            x,
            piece,
            sums,
            width,
        } => rows::weigh(scratch, carry, x, piece, sums, width),
        Step::Finish {
            x,
            columns,
            ref epilogue,
        } => {
            // SAFETY: The caller vouches for `V`.
            unsafe { matrix::finish::<V>(Reach::new(scratch, call.lent), x, columns, epilogue) }
        }
        Step::Warps { .. } => None,
        Step::Magnitude { dst, x } => multiply::magnitude(scratch, dst, x),
        Step::FlipSigns(x) => multiply::flip_signs(scratch, x),
        Step::Offset {
            sums,
            a,
            k,
            a_zero,
            b_zero,
            b_sums,
        } => multiply::offset(scratch, [sums, a, b_sums], k, [a_zero, b_zero]),
    }
}
