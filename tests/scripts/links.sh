#!/bin/bash
# Fails if a page links to a file or a heading that does not exist.
set -uo pipefail
cd "$(dirname "$(readlink -f "$0")")/../.." || exit
checked=0 broken=0

anchors_of() { sed -nE 's/^#+ //p' "$1" | tr 'A-Z ' 'a-z-' | tr -cd 'a-z0-9_\n-'; }

for page in *.md docs/*.md; do
  while IFS='#' read -r file anchor; do
    target=$(dirname "$page")/${file:-${page##*/}}
    checked=$((checked + 1))
    [[ -e $target ]] && { [[ -z $anchor ]] || grep -qxF -- "$anchor" <<<"$(anchors_of "$target")"; } && continue
    echo "$page links to $file${anchor:+#$anchor}, which does not exist"
    broken=$((broken + 1))
  done < <(grep -oE '\]\([^):]+\)' "$page" | sed -E 's/^..//; s/.$//')
done

echo "$checked links, $broken broken"
((broken == 0 && checked >= 100))
