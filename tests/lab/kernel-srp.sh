# shellcheck shell=bash disable=SC2034
# library-srp, through the kernel's CM.
BACK_END=kernel
# shellcheck source=tests/lab/library-srp.sh
source "$LAB_HERE/library-srp.sh"
