// SPDX-License-Identifier: MIT

//! A program on the cudarc crate, which finds `libcuda.so` as it would a GPU's.

use cudarc::driver::sys::CUresult;
use cudarc::driver::{CudaContext, DriverError, LaunchConfig, PushKernelArg};
use cudarc::nvrtc::Ptx;

const SCALE: &str = "
.version 7.0 .target sm_80 .address_size 64
.entry scale(.param .u64 values, .param .f32 factor) {
    .reg .b32 %r<3>; .reg .b64 %d; .reg .f32 %f<2>;
    mov.u32 %r0, %ctaid.x; mov.u32 %r1, %ntid.x; mov.u32 %r2, %tid.x;
    mad.lo.u32 %r0, %r0, %r1, %r2;
    ld.param.u64 %d, [values]; ld.param.f32 %f0, [factor];
    mad.wide.u32 %d, %r0, 4, %d;
    ld.f32 %f1, [%d]; mul.f32 %f1, %f1, %f0; st.f32 [%d], %f1;
}";

#[test]
#[ignore = "needs a device"]
fn two_streams_scale_a_vector() -> Result<(), DriverError> {
    let context = CudaContext::new(0)?;
    let scale = context
        .load_module(Ptx::from_src(SCALE))?
        .load_function("scale")?;
    let (first, second) = (context.default_stream(), context.new_stream()?);
    let numbers: Vec<_> = (0..4096).map(|number| number as f32).collect();
    let mut values = first.clone_htod(&numbers)?;
    let shape = LaunchConfig::for_num_elems(4096);
    // cudarc orders the two streams by events of its own.
    for (stream, factor) in [(&first, 2f32), (&second, 3.0)] {
        // SAFETY: These are the kernel's parameters, and it has one element for each thread.
        unsafe {
            stream
                .launch_builder(&scale)
                .arg(&mut values)
                .arg(&factor)
                .launch(shape)
        }?;
    }
    let scaled = first.clone_dtoh(&values)?;
    assert!(scaled
        .iter()
        .zip(&numbers)
        .all(|(got, number)| *got == number * 6.0));

    // SAFETY: The kernel reaches only device addresses, and no memory is at this one.
    unsafe {
        second
            .launch_builder(&scale)
            .arg(&0u64)
            .arg(&1f32)
            .launch(shape)
    }?;
    assert_eq!(
        second.synchronize(),
        Err(DriverError(CUresult::CUDA_ERROR_ILLEGAL_ADDRESS))
    );
    Ok(())
}
