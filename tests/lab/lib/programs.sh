# shellcheck shell=bash disable=SC2153
# Runs each of PROGRAMS on the kernel's CM, and then under madmux-run: as server, client and both. An entry is
#   name | server | client | what the client must print [| what holds once the server is ready]
# @ stands for the server's address, @6 for its IPv6 one, and @own for the client's.

PORT=7174 # udaddy can use no other
COMPLAINT='[Ff]ail|[Ee]rror'
declare -gA excuses=()

# Some of them exit with 0 whatever happened, so their output is read too.
# works NAME PROGRAM SERVER-HOST CLIENT-HOST
works() {
  local server client expected ready output
  IFS='|' read -r _ server client expected ready <<<"${2//@6/$(ip6_of "$3")}"
  client=${client//@own/$(ip_of "$4")}
  read -ra ready <<<"${ready:-cm_listens $PORT}"
  pair "$1" "$3" "$4" "${server//@/$(ip_of "$3")}" "${client//@/$(ip_of "$3")}" "${ready[@]}" || return
  output=$(<"$LAB_OUT/$1.client")
  [[ $output =~ $expected && ! $output$(<"$LAB_OUT/$1.server") =~ $COMPLAINT ]]
}

last_words() { tail -qn 3 "$LAB_OUT/$1".{server,client} | tr -s '\n\t ' ' '; }

# prove PROGRAM PLACE SERVER-HOST CLIENT-HOST
prove() {
  local name=${1%%|*}
  if [[ -v excuses[$name] ]]; then
    on_a skip "$name as $2" "it fails on the kernel's CM: ${excuses[$name]}"
  elif works "$name.$2" "$1" "$3" "$4"; then
    on_a record PASS "$name as $2"
  else
    on_a record FAIL "$name as $2: $(last_words "$name.$2")"
  fi
}

try_on_the_kernel() {
  local program name
  setup_peer_host
  barrier up
  for program in "${PROGRAMS[@]}"; do
    name=${program%%|*}
    works "$name.kernel" "$program" host_a host_b || excuses[$name]=$(last_words "$name.kernel")
  done
}

try_under_madmux_run() {
  local program
  switch_to_daemon
  for program in "${PROGRAMS[@]}"; do
    prove "$program" server host_a host_b
    prove "$program" client host_b host_a
    prove "$program" "both ends" host_a host_a
  done
  [[ $BACK_END == kernel ]] || on_a check "the kernel's CM stayed unloaded" kernel_cm_is_absent
}
