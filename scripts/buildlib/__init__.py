# SPDX-License-Identifier: MIT
"""Sets up, builds, tests and lints vnpu. scripts/build.py is its command line."""
