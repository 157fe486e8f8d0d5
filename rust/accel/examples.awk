# SPDX-License-Identifier: GPL-2.0
#
# Prints a crate with one module for each example in the doc comments of the given Rust files. A
# module is named after the file and line of its example, so that an error can be traced back.

BEGIN {
	print "//! The examples in the documentation of the `accel` crate."
	print "#![allow(dead_code)]"

	# Stand-ins for what module! declares.
	print "const __LOG_PREFIX: &[u8] = b\"example\\0\";"
	print "struct LocalModule;"
	print "impl kernel::ModuleMetadata for LocalModule {"
	print "const NAME: &'static kernel::str::CStr = c\"example\";"
	print "const THIS_MODULE: kernel::ThisModule = {"
	print "// SAFETY: Null stands for the kernel itself."
	print "unsafe { kernel::ThisModule::from_ptr(core::ptr::null_mut()) }"
	print "};"
	print "}"
}

!sub(/^ *\/\/[\/!] ?/, "") { next }

/^```/ {
	if (block == "rust")
		print "}"
	block = block ? "" : $0 == "```text" ? "text" : "rust"
	if (block == "rust") {
		name = FILENAME
		gsub(/^.*rust\/accel\/|\.rs$/, "", name)
		gsub(/\//, "_", name)
		print "mod " name "_line_" FNR " {"
		print "#[allow(unused_imports)] use kernel::prelude::*;"
	}
	next
}

# rustdoc hides a line that starts with "# ".
block == "rust" {
	sub(/^# /, "")
	print
}
