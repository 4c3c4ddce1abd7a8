# shellcheck shell=bash disable=SC2034
# library-listen, through the kernel's CM.
BACK_END=kernel
# shellcheck source=tests/lab/library-listen.sh
source "$LAB_HERE/library-listen.sh"
