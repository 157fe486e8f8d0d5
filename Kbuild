# SPDX-License-Identifier: GPL-2.0
#
# Builds vnpu.ko out of tree, from several Rust crates, their C shims, and one hard-float object.

obj-m := vnpu.o

module := vnpu
module-shims := rust/soft/shims.c
include $(src)/rust/accel/Kbuild.include

# ---- Crates ----

$(eval $(call crate,vnpu_uapi,rust/uapi,accel_zerocopy))
$(eval $(call crate,vnpu_hw,rust/hw/lib,accel_zerocopy))
$(eval $(call crate,vnpu_sched,rust/sched/lib,accel_zerocopy))
$(eval $(call crate,vnpu_model,rust/model/lib,accel_zerocopy vnpu_hw vnpu_sched))
$(eval $(call crate,soft,rust/soft/lib,accel vnpu_hw vnpu_model))
$(eval $(call crate,trace,rust/trace/lib,accel))
$(eval $(call crate,vnpu,drivers/accel/vnpu/vnpu,accel_zerocopy vnpu_uapi vnpu_hw vnpu_sched accel soft trace))

# ---- No panics ----
#
# A panic is a BUG(), so clippy refuses whatever can cause one. KUnit tests are built into the crates
# and may panic, so this is checked on kernels without them.

ifndef CONFIG_KUNIT
rustflags-y += $(addprefix -Wclippy::,arithmetic_side_effects indexing_slicing string_slice \
	unwrap_used expect_used panic unreachable todo unimplemented)
endif

# The model's loops cannot afford a check at each step. Its arithmetic wraps as a chip's does, and
# the `panics` linter shows from the object that each index is in range. Debug kernels keep the checks.
RUSTFLAGS_rust/model/lib.o += -Aclippy::arithmetic_side_effects -Aclippy::indexing_slicing
ifndef CONFIG_RUST_DEBUG_ASSERTIONS
RUSTFLAGS_rust/model/lib.o += -Coverflow-checks=n
endif

# ---- The uAPI ----

uapi_bindings := $(obj)/rust/uapi_generated.rs
$(uapi_bindings): private bindgen_flags = --allowlist-file '.*/vnpu_accel\.h' --no-prepend-enum-name
$(uapi_bindings): private bindgen_includes = -I$(srctree)/include/uapi/drm
$(uapi_bindings): private bindgen_edits = -e '/^$(pound)\[derive\(/d' \
	-e 's/^pub struct /$(pound)[derive(Clone, Copy, Debug, Default, FromBytes, Immutable, IntoBytes, KnownLayout)] &/'
$(uapi_bindings): $(src)/uapi/vnpu_accel.h FORCE
	$(call if_changed_dep,bindgen)
$(crate-vnpu_uapi): $(uapi_bindings)

targets += rust/uapi_generated.rs

# ---- The tracepoints ----

vnpu-y += rust/trace/events.o
CFLAGS_rust/trace/events.o := -I$(src)/rust/trace

trace_bindings := $(obj)/rust/trace/generated.rs
$(trace_bindings): private bindgen_flags = --no-derive-debug --allowlist-type vnpu_trace_job \
	--allowlist-var '__tracepoint_vnpu_.*' --allowlist-function 'rust_do_trace_vnpu_.*'
$(trace_bindings): private bindgen_edits = -e ''
$(trace_bindings): $(src)/rust/trace/events.h FORCE
	$(call if_changed_dep,bindgen)
$(crate-trace): $(trace_bindings)

targets += rust/trace/generated.rs

# ---- The hard-float object ----
#
# The kernel's Rust target has no floating point, so rust/math is compiled for the ordinary x86-64
# target, with the kernel's code model and mitigations, and entered through a C function. What it
# uses of core, zerocopy and rust/hw must inline: those are compiled to metadata only. So the object
# can name nothing but the kernel's memory functions and thunks, and a path that could panic shows
# up as one more undefined symbol, which fails the build.

vnpu-y += rust/math/hard_float.o
hard := $(obj)/rust/math

hard_features := +avx2,+fma
ifdef CONFIG_MITIGATION_RETPOLINE
hard_features := $(hard_features),+retpoline-external-thunk,+retpoline-indirect-branches,+retpoline-indirect-calls
endif
ifdef CONFIG_MITIGATION_SLS
hard_features := $(hard_features),+harden-sls-ijmp,+harden-sls-ret
endif

# rustc warns of each mitigation that it knows only as an LLVM feature, and no lint controls that.
# The lints run when cargo builds the same source.
hard_flags = --edition 2021 --target x86_64-unknown-linux-gnu --crate-type rlib --cfg MODULE \
	--cap-lints allow -Zbinary_dep_depinfo=y --emit=dep-info=$(depfile) --out-dir $(hard) \
	-L $(hard) -L $(objtree)/rust -Zcross-crate-inline-threshold=always \
	-Copt-level=3 -Cpanic=abort -Coverflow-checks=n -Cdebug-assertions=n -Ccodegen-units=1 \
	-Ctarget-feature=$(hard_features) -Cforce-frame-pointers=y -Cforce-unwind-tables=n \
	-Zllvm_module_flag=override-stack-alignment:u32:8:override -Zplt=y \
	$(filter -Ccode-model=% -Crelocation-model=% -Cno-redzone=% -Cdebuginfo=% -Zdwarf-version=% \
		-Csymbol-mangling-version=% -Zfunction-sections=% -Zfunction-return=% -Zcf-protection=% \
		-Zno-jump-tables -Cjump-tables=% -Zpatchable-function-entry=% -Zindirect-branch-cs-prefix \
		-Zllvm_module_flag=indirect_branch_cs_prefix%,$(KBUILD_RUSTFLAGS))

quiet_cmd_hard_metadata = RUSTC   $@
      cmd_hard_metadata = mkdir -p $(hard); CARGO_PKG_VERSION=0.8 $(RUSTC) $(hard_flags) $(hard_crate) \
	-Zalways-encode-mir --emit=metadata=$@ $<

$(hard)/libzerocopy.rmeta: private hard_crate = --crate-name zerocopy --cfg no_fp_fmt_parse \
	--cfg 'feature="derive"' --extern zerocopy_derive
$(hard)/libzerocopy.rmeta: $(srctree)/rust/zerocopy/src/lib.rs FORCE
	+$(call if_changed_dep,hard_metadata)

hard_uses_zerocopy = -Zcrate-attr=no_std --extern zerocopy=$(hard)/libzerocopy.rmeta

$(hard)/libvnpu_hw.rmeta: private hard_crate = --crate-name vnpu_hw $(hard_uses_zerocopy)
$(hard)/libvnpu_hw.rmeta: $(src)/rust/hw/lib.rs $(hard)/libzerocopy.rmeta FORCE
	+$(call if_changed_dep,hard_metadata)

hard_allowed := mem(cpy|move|set|cmp)|bcmp|__x86_return_thunk|__x86_indirect_thunk_r11

quiet_cmd_hard_object = RUSTC [M] $@
      cmd_hard_object = $(RUSTC) $(filter-out -Zcross-crate-inline-threshold=%,$(hard_flags)) \
	-Zcrate-attr='feature(avx512_target_feature,stdarch_x86_avx512)' \
	--crate-name vnpu_math $(hard_uses_zerocopy) --extern vnpu_hw=$(hard)/libvnpu_hw.rmeta \
	--emit=obj=$@ $<; \
	$(OBJCOPY) --remove-section=.eh_frame $@; \
	if $(NM) --undefined-only --demangle $@ | grep -Ev ' ($(hard_allowed))$$' >&2; then \
		echo >&2 "$<: may panic, or calls what does not inline: see the symbols above"; \
		exit 1; \
	fi $(cmd_objtool)

$(hard)/hard_float.o: $(src)/rust/math/lib.rs $(hard)/libvnpu_hw.rmeta FORCE
	+$(call if_changed_dep,hard_object)

targets += rust/math/libzerocopy.rmeta rust/math/libvnpu_hw.rmeta
