# shellcheck shell=bash disable=SC2034
# library-sessions, through the kernel's CM.
BACK_END=kernel
# shellcheck source=tests/lab/library-sessions.sh
source "$LAB_HERE/library-sessions.sh"
