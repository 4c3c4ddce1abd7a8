# shellcheck shell=bash disable=SC2034
# run-programs, with madmux-run going through the kernel's CM.
BACK_END=kernel
# shellcheck source=tests/lab/run-programs.sh
source "$LAB_HERE/run-programs.sh"
