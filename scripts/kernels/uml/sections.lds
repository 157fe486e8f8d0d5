/* SPDX-License-Identifier: GPL-2.0 */
/*
 * In the large code model clang has sections of its own for variables. Keep them within the bounds
 * by which lockdep knows a static key, and kmemleak what to scan.
 */
SECTIONS { .ldata : { *(.ldata .ldata.*) } } INSERT AFTER .data;
SECTIONS { .lbss : { *(.lbss .lbss.*) } } INSERT BEFORE .bss;
