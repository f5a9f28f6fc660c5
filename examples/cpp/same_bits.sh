#!/bin/sh
# same_bits.sh MPIEXEC PROGRAM: fails unless 1, 2 and 3 ranks print the same norms.
set -eu
alone=$("$1" -n 1 "$2")
echo "$alone"
echo "$alone" | grep -q "^step 7: .*clipped"
for ranks in 2 3; do
  [ "$("$1" -n "$ranks" "$2")" = "$alone" ]
done
