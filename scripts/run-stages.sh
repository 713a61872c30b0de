#!/bin/sh
# Makes each target in turn, even after a failure, and then prints how long each took: run-stages.sh MAKE TARGET...

make=$1
shift
report=
status=0
begun=$(date +%s)
for stage in "$@"; do
  start=$(date +%s)
  outcome=passed
  $make --no-print-directory "$stage" || { outcome=FAILED; status=1; }
  report="$report$(printf '%-16s %5d s  %s' "$stage" $(($(date +%s) - start)) $outcome)
"
done
printf '\n%s%-16s %5d s\n' "$report" total $(($(date +%s) - begun))
exit $status
