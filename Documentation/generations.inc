.. SPDX-License-Identifier: GPL-2.0
.. scripts/build.py generations writes this file.

Measured on: AMD EPYC, 2 cores.

.. csv-table::
   :header-rows: 1
   :delim: |

   Mix|Settings|WDDM|Client|Jobs a second|Engine time|p50|p99
   ``share``|``preempt=packet local_mb=64``|1.0|short jobs|31.8|10.8 %|60.2 ms|118.3 ms
   |||long jobs 1|8.2|44.0 %|242.1 ms|300.8 ms
   |||long jobs 2|8.4|44.6 %|241.9 ms|299.7 ms
   ``urgent``|``preempt=packet``|1.0|camera|2.4|0.0 %|418.2 ms|436.3 ms
   |||training|2.4|99.6 %|829.4 ms|850.5 ms
   ``urgent``|``preempt=command``|2.0|camera|39.3|0.3 %|25.3 ms|31.5 ms
   |||training|2.4|98.4 %|815.6 ms|822.5 ms
   ``urgent``|``preempt=tile``|2.1|camera|60.0|0.4 %|0.7 ms|6.0 ms
   |||training|2.3|97.5 %|861.2 ms|872.6 ms
   ``faults``|``fault=stall``|2.0|streaming|2.6|50.7 %|372.6 ms|424.8 ms
   |||bystander|17.9|49.5 %|107.5 ms|141.5 ms
   ``faults``|``fault=switch``|2.1|streaming|2.2|0.1 %|451.2 ms|639.8 ms
   |||bystander|38.0|97.1 %|51.9 ms|64.0 ms
