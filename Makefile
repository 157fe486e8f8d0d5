# SPDX-License-Identifier: MIT

module:
	@scripts/build.py module
