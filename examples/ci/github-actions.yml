# SPDX-License-Identifier: MIT
#
# A job that runs a project's tests against vnpu, with no root, KVM or hardware. Copy it to
# .github/workflows/, and set the variable VNPU_WHEEL to the address of a wheel from `make dist`.

name: Tests on vnpu
on: [push, pull_request]

jobs:
  test:
    runs-on: ubuntu-24.04
    strategy:
      matrix:
        chip: [coherent=1, coherent=0, preempt=packet]
    env:
      VNPU_WHEEL: ${{ vars.VNPU_WHEEL }}
      CHIP: ${{ matrix.chip }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install "$VNPU_WHEEL" onnx onnxruntime pytest
      - run: python make_model.py
      - run: vnpu doctor
      - run: vnpu vm --machine uml --set "$CHIP" --timeout 600 -- pytest --junitxml=report.xml
      - run: vnpu vm --machine uml -- vnpu sweep --budget 600 --junit sweep.xml -- python infer.py
