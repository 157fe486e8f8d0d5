; SPDX-License-Identifier: MIT
;
; OpenCL C cannot define a function with variable arguments. On this target they lie in memory, one
; after another, so this hands their address to printf.cl.

target triple = "nvptx64-nvidia-nvcl"

declare i32 @__vnpu_printf(ptr addrspace(4), ptr)

define i32 @printf(ptr addrspace(4) %format, ...) {
  %list = alloca ptr
  call void @llvm.va_start.p0(ptr %list)
  %arguments = load ptr, ptr %list
  %status = call i32 @__vnpu_printf(ptr addrspace(4) %format, ptr %arguments)
  ret i32 %status
}
