.. SPDX-License-Identifier: GPL-2.0
.. vnpu-bench --publish writes this file.

Measured on: AMD EPYC, 2 cores, with AVX-512.

.. csv-table::
   :header-rows: 1
   :delim: |

   Figure||Beside||Ratio|Target
   Jain's index, 8 clients, jobs of 0.1 to 100 ms|1.000||||>= 0.99 met
   Two time-sliced clients, 1024³ matmuls|222 GFLOP/s|one alone|221 GFLOP/s|1.01|>= 0.95 met
   Upload 64 MiB from pageable memory, staged|2.76 GB/s|the guest's memcpy|2.55 GB/s|1.08|
   Upload 64 MiB from pinned memory, by DMA|14.4 GB/s|the guest's memcpy|2.55 GB/s|5.64|
   Upload 64 MiB from a file, into the mapping|0.586 GB/s|the guest's memcpy|2.55 GB/s|0.230|
   Download 64 MiB to pageable memory, staged|2.78 GB/s|the guest's memcpy|2.55 GB/s|1.09|
   Download 64 MiB to pinned memory, by DMA|14.2 GB/s|the guest's memcpy|2.55 GB/s|5.55|
   Download 64 MiB from the mapping|2.89 GB/s|the guest's memcpy|2.55 GB/s|1.13|
   Time hidden by uploading during compute|47.6 ms|the shorter side|57.1 ms|0.834|>= 0.80 met
   Launches on a user queue|562 k/s|one submit ioctl each|16.8 k/s|33.4|>= 3.00 met
   Hang detected to next job running, by an engine reset|972 µs|an empty job|558 µs|1.74|
   Hang detected to next job running, by a device reset|2251 µs|an empty job|494 µs|4.55|
   Empty job that wakes the chip from D3hot|16662 µs|an awake chip|290 µs|57.5|
   Matmuls beside a faulting client, fault=switch|205 GFLOP/s|alone|222 GFLOP/s|0.925|
   Urgent 128³ matmul under a 4096³ one, preempt=tile|728 µs|an idle engine|238 µs|3.06|<= 2.00 MISSED
   Urgent 128³ matmul under a 4096³ one, preempt=command|72757 µs|an idle engine|246 µs|296|
   Urgent 128³ matmul under a 4096³ one, preempt=packet|616881 µs|an idle engine|244 µs|2531|
   Matmuls beside a faulting client, fault=stall|104 GFLOP/s|alone|222 GFLOP/s|0.469|
   Empty job, submit to fence wait returned|25089 instr.|io_uring NOP, worker|11264 instr.|2.23|<= 2.25 met
   Empty job through libvnpu|25511 instr.|io_uring NOP, worker|11264 instr.|2.26|
   Each of 64 empty jobs to a submit|5082 instr.|vgem attach, signal|4569 instr.|1.11|<= 1.10 MISSED
   Each empty job with 1,000 contexts ready|6323 instr.|one context|5149 instr.|1.23|<= 1.30 met
   Empty job with 10,000 private buffers bound|25228 instr.|10 buffers|25252 instr.|0.999|<= 1.10 met
   The chip's f32 matmul, 1024³|183 GFLOP/s|OpenBLAS (SkylakeX)|180 GFLOP/s|1.02|>= 0.95 met
   The copy engine, 64 MiB|18.8 GB/s|the host's memcpy|15.9 GB/s|1.18|>= 0.80 met
   OpenCL, saxpy of 2^24 floats|13.2 ms|PoCL, one thread|5.53 ms|2.40|<= 3.00 met
   OpenCL, tree reduction of 2^24 floats|136 ms|PoCL, one thread|162 ms|0.838|<= 3.00 met
   OpenCL, tiled matmul of 512|43.9 ms|PoCL, one thread|123 ms|0.358|<= 3.00 met
   OpenCL, five-point stencil of 4096 by 4096|31.5 ms|PoCL, one thread|7.54 ms|4.17|<= 3.00 MISSED
   OpenCL, histograms of 2^24 floats|73.9 ms|PoCL, one thread|102 ms|0.723|<= 3.00 met
   OpenCL, scans of 2^22 floats|40.9 ms|PoCL, one thread|34.9 ms|1.17|<= 3.00 met
   OpenCL, tiled transpose of 4096 by 4096|31.0 ms|PoCL, one thread|61.9 ms|0.500|<= 3.00 met
   OpenCL, geometric mean of saxpy, reduction and matmul|42.9 ms|PoCL, one thread|47.9 ms|0.896|<= 1.50 met
   Checked, saxpy of 2^14 floats|385 /s|Oclgrind, one thread|9.98 /s|38.6|>= 5.00 met
   Checked, tree reduction of 2^14 floats|163 /s|Oclgrind, one thread|1.05 /s|156|>= 5.00 met
   Checked, tiled matmul of 64|43.4 /s|Oclgrind, one thread|0.594 /s|73.1|>= 5.00 met
   Checked, five-point stencil of 128 by 128|222 /s|Oclgrind, one thread|3.68 /s|60.3|>= 5.00 met
   Checked, histograms of 2^14 floats|406 /s|Oclgrind, one thread|7.85 /s|51.7|>= 5.00 met
   Checked, scans of 2^12 floats|281 /s|Oclgrind, one thread|2.53 /s|111|>= 5.00 met
   Checked, tiled transpose of 128 by 128|295 /s|Oclgrind, one thread|3.87 /s|76.3|>= 5.00 met
   Checker's memory for 3 MiB of buffers|17.7 MiB|the buffers|3.00 MiB|5.91|
   Checker's memory for 12 MiB of buffers|66.5 MiB|the buffers|12.0 MiB|5.54|
   Checker's bytes for a byte of the larger buffers|5.54|of the smaller|5.91|0.938|<= 1.25 met
   MiniLM, 128 tokens, in the guest|21.2 ms|one host thread|18.1 ms|1.17|<= 1.10 MISSED
   MiniLM, 128 tokens, on two engines|15.2 ms|one host thread|18.1 ms|0.841|<= 0.70 MISSED
   MiniLM quantized, 128 tokens, in the guest|12.2 ms|one host thread|7.70 ms|1.59|<= 1.15 MISSED
   MiniLM in fp16, 128 tokens, in the guest|21.8 ms|one host thread|19.8 ms|1.10|<= 1.25 met
   ResNet-50, one image, in the guest|50.7 ms|one host thread|44.8 ms|1.13|<= 1.15 met
   ResNet-50, one image, on two engines|31.0 ms|one host thread|44.8 ms|0.691|<= 0.70 met
   MobileNetV2, one image, in the guest|8.93 ms|one host thread|4.82 ms|1.85|<= 1.25 MISSED
   MiniLM by a plain script, in the guest|22.1 ms|one host thread|18.3 ms|1.21|<= 1.10 MISSED
   UML: a guest that runs true|253 ms|QEMU, no KVM|4332 ms|0.0585|<= 0.10 met
   UML: one pytest test, with the start|1307 ms|QEMU, no KVM|15717 ms|0.0831|<= 0.10 met
   UML: a Python loop|63.1 ms|the host|61.4 ms|1.03|<= 1.20 met
   UML: MiniLM on the CPU provider|18.9 ms|the host|18.8 ms|1.01|<= 1.20 met
   UML: load MiniLM twice, check 60 runs|4066 ms|the host|3435 ms|1.18|<= 2.50 met
   UML: MiniLM on the soft chip|21.6 ms|one host thread|18.9 ms|1.14|<= 1.25 met
   UML: MiniLM with precision=f16|35.6 ms|f32|22.2 ms|1.60|<= 2.00 met
   UML: SmolLM2 in f32, to load|7.08 s|one host thread|0.792 s|8.94|
   UML: SmolLM2 in f32, after 64 tokens|37.0 tokens/s|one host thread|38.1 tokens/s|0.972|>= 0.80 met
   UML: SmolLM2 in f32, after 768 tokens|26.9 tokens/s|one host thread|34.5 tokens/s|0.781|>= 0.80 MISSED
   UML: SmolLM2 in 4 bits, f32 sums, to load|0.805 s|one host thread|0.197 s|4.08|
   UML: SmolLM2 in 4 bits, f32 sums, after 64 tokens|96.9 tokens/s|one host thread|93.7 tokens/s|1.04|>= 0.80 met
   UML: SmolLM2 in 4 bits, f32 sums, after 768 tokens|57.3 tokens/s|one host thread|66.0 tokens/s|0.868|>= 0.80 met
   UML: SmolLM2 in 4 bits, as exported, to load|0.805 s|one host thread|0.182 s|4.42|
   UML: SmolLM2 in 4 bits, as exported, after 64 tokens|119 tokens/s|one host thread|152 tokens/s|0.782|>= 0.80 MISSED
   UML: SmolLM2 in 4 bits, as exported, after 768 tokens|59.4 tokens/s|one host thread|76.7 tokens/s|0.773|>= 0.80 MISSED
