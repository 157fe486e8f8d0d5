# SPDX-License-Identifier: MIT
"""The baseline of the chip's matmul: one product of the given side for each byte of input."""

import os
import sys

import numpy as np


def main() -> None:
    """Answers each byte with one, when its product is done."""
    side = int(sys.argv[1])
    a, b, product = (np.full((side, side), 0.5, np.float32) for _ in range(3))
    while request := os.read(sys.stdin.fileno(), 1):
        np.matmul(a, b, out=product)
        os.write(sys.stdout.fileno(), request)


if __name__ == "__main__":
    main()
