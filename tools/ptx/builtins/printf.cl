// SPDX-License-Identifier: MIT
//
// printf appends a record to the launch's log, and the host formats it. src/printf.rs reads
// the log and describes it.

#define LOG_BYTES (1 << 20)
#define LOG_HEADER 8
#define RECORD_HEADER 16

// The size of the arguments that `format` names. Each is aligned to its own size.
static uint argument_bytes(constant char *format)
{
	uint bytes = 0, lanes = 0, element = 0;
	bool inside = false, counting = false;

	for (char c; (c = *format); format++) {
		bool is_digit = c >= '0' && c <= '9';

		counting = c == 'v' || (counting && is_digit);
		if (c == '%') {
			inside = !inside;
			lanes = 0;
			element = 0;
		} else if (!inside || c == 'v') {
			continue;
		} else if (counting) {
			lanes = lanes * 10 + c - '0';
		} else if (c == 'h') {
			element = element ? 1 : 2;
		} else if (c == 'l') {
			element = element == 2 ? 4 : 8;
		} else if (c >= 'A') {
			char lower = c | 0x20;
			bool is_wide = element == 8 || lower == 'a' || (lower >= 'e' && lower <= 'g') ||
				       c == 's' || c == 'p';
			uint size = lanes ? (lanes + (lanes == 3)) * (element ? element : 4) :
				    is_wide ? 8 : 4;

			bytes = ((bytes + size - 1) & -size) + size;
			inside = false;
		}
	}
	return bytes;
}

__attribute__((noinline)) int __vnpu_printf(constant char *format, const ushort *arguments)
{
	global uint *log = (global uint *)(ENVIRONMENT_PAIR(6, 7) & ~3ul);
	uint bytes = argument_bytes(format);
	uint size = RECORD_HEADER + ((bytes + 7) & -8);

	if (!log)
		return -1;
	// The minimum keeps a full log's count from wrapping.
	uint at = LOG_HEADER + atomic_add(log, size);
	if (size > LOG_BYTES || at > LOG_BYTES - size) {
		atomic_min(log, LOG_BYTES);
		return -1;
	}

	global ulong *record = (global ulong *)log + at / 8;
	record[0] = size;
	record[1] = (ulong)format;
	for (uint word = 0; word < (bytes + 1) / 2; word++)
		((global ushort *)&record[2])[word] = arguments[word];
	return 0;
}
