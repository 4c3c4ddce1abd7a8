# shellcheck shell=bash
# Completion for madmux's programs. Options and commands come from each program's --help.

_madmux_offer() { mapfile -t COMPREPLY < <(compgen "$@" -- "${COMP_WORDS[COMP_CWORD]}"); }

_madmux_options() { "$@" --help 2>/dev/null | grep -oE -- '--[a-z][a-z-]+' | sort -u; }

_madmux_commands() {
  "$1" --help 2>/dev/null | sed -nE '/^(Subcommands|Commands):/,/^$/s/^  ([a-z][a-z-]*).*/\1/p'
}

# Fails unless the word before the cursor is an option whose values are known.
_madmux_value() {
  case $1 in
    -d | --device) _madmux_offer -W "$(command ls /sys/class/infiniband 2>/dev/null)" ;;
    --socket-group) _madmux_offer -g ;;
    --runtime-dir | --config | --check-config | --socket-prefix | --socket | --wire | -s) COMPREPLY=() ;;
    *) return 1 ;;
  esac
}

# An empty reply makes bash complete file names.
_madmux() {
  local program=$1 word commands command=()
  COMPREPLY=()
  _madmux_value "$3" && return
  commands=$(_madmux_commands "$program")
  for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
    if [[ -n $word ]] && grep -qxF -- "$word" <<<"$commands"; then command=("$word"); fi
  done
  if [[ $2 == -* ]]; then
    _madmux_offer -W "$(_madmux_options "$program" "${command[@]}")"
  elif ((${#command[@]} == 0)); then
    _madmux_offer -W "$commands"
  fi
}

complete -o default -F _madmux madmuxd rdmacm-mux madmuxctl madmux-sim
