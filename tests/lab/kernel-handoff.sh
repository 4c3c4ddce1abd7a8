# shellcheck shell=bash disable=SC2034
# library-handoff, through the kernel's CM.
BACK_END=kernel
# shellcheck source=tests/lab/library-handoff.sh
source "$LAB_HERE/library-handoff.sh"
