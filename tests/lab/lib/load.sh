# shellcheck shell=bash
# Gives a machine's shell the library and the scenario. Not for use in a function, where `declare` is local.

PATH=$PATH:/run/lab/bin
for library in checks events hosts holders daemon pairs sims vm guests doctor; do
  # shellcheck source=/dev/null
  source "$LAB_REPO/tests/lab/lib/$library.sh"
done
# shellcheck source=/dev/null
source "$LAB_SCENARIO"
cd /root || exit
