# shellcheck shell=bash
# Completion for madmux's programs. Options, commands, states and columns come from each program's --help.

# _madmux_offer WORD CHOICE...: not compgen -W, which would expand the choices.
_madmux_offer() {
  local choice
  for choice in "${@:2}"; do
    if [[ $choice == "$1"* ]]; then COMPREPLY+=("$choice"); fi
  done
}

# _madmux_choices PROGRAM COMMAND WORD PREVIOUS-WORD. With none, bash completes file names.
_madmux_choices() {
  case $4,$3 in
    -d,* | --device,* | --port,*) command ls /sys/class/infiniband ;;
    --socket-group,*) compgen -g ;;
    --state,*) "$1" "$2" --help | sed -n 's/^States: //p' | tr ' ' '\n' ;;
    --sort,* | -x,* | --output,* | -o,*) "$1" "$2" --help | sed -n 's/^Columns: //p' | tr ' ' '\n' ;;
    --name,*) "$1" clients --timeout 1 --noheadings --output name | grep -xE '[[:alnum:]][[:alnum:]._-]*' ;;
    --runtime-dir,* | --config,* | --socket-prefix,* | --socket,* | --wire,* | -s,*) ;;
    *,-*) "$1" ${2:+"$2"} --help | grep -oE -- '--[a-z][a-z-]+' | sort -u ;;
    *) [[ -n $2 && $2 != help ]] || _madmux_commands "$1" ;;
  esac
}

_madmux_commands() { "$1" --help | sed -nE '/^Subcommands:/I,/^$/s/^  ([a-z][a-z-]*).*/\1/p'; }

_madmux() {
  local word commands command='' choices
  commands=$(_madmux_commands "$1" 2>/dev/null)
  for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
    if [[ -n $word ]] && grep -qxF -- "$word" <<<"$commands"; then command=$word; fi
  done
  mapfile -t choices < <(_madmux_choices "$1" "$command" "$2" "$3" 2>/dev/null)
  COMPREPLY=()
  _madmux_offer "$2" "${choices[@]}"
}

complete -o default -F _madmux madmuxd rdmacm-mux madmuxctl madmux-sim
