#!/bin/bash
# madmux-sim's loops, variables, branches, faults, timed expectations and reports.
# shellcheck disable=SC2016 # A '$' in single quotes is the script's.
set -uo pipefail
# shellcheck source=tests/sim/lib.sh
source tests/sim/lib.sh

cast='guest a 192.0.2.10; peer p 192.0.2.2'
asked="$cast; a send REQ to=192.0.2.2; p expect REQ"
up="$asked; p send REP; a expect REP; a send RTU; p expect RTU"

# says SCRIPT LINE...: what `say` prints, with no daemon.
says() { alone -e "$1" && diff <(cut -c 11- "$scratch/out") <(printf '%s\n' "${@:2}"); }

# refuses PLACE TEXT SCRIPT: nothing has run.
refuses() {
  ends_alone 2 "$2" -s "$scratch/none" -w "$scratch/none" -e "say early; $cast"$'\n'"$3" &&
    said "-e:$1: " && [[ ! -s $scratch/out ]]
}

check Text.Quotes says "say \"a  b; #c\" 'd \"e\"' x=\"f\\\"g\" it's 'tis" "a  b; #c d \"e\" x=f\"g it's 'tis"
check Text.DollarWithoutVariables says 'say $HOME $(x ${y} { }' '$HOME $(x ${y} { }'
check Text.OpenBracketsHideNoExpression says 'say ${ $($(1+1) ${${x}' '${ $(2 ${${x}'
check Text.QuotedDollar says "let x=1; say '\$x' \"\\\$x \$x\"" '$x $x 1'
check Text.ControlCharacters says $'say "a\e[31m"' 'a\x1b[31m'
check Text.QuotesAreNotSent ends 0 'data=612062' -e "$cast; a send REQ to=192.0.2.2 text=\"a b\"; p expect REQ data=61206200"
check Text.NewWordsAsNames ends 0 REQ -e 'guest for 192.0.2.10; peer let 192.0.2.2; guest include; guest app; guest mark
  for send REQ to=192.0.2.2; let expect REQ; include quit; app quit; mark quit'
saved_on_windows() {
  printf '\xef\xbb\xbf# note\r\n\r\nrepeat 2 {\r\n\tsay x \r\n}' >"$scratch/dos.sim"
  alone "$scratch/dos.sim" && [[ $(cut -c 11- "$scratch/out") == $'x\nx' ]]
}
check Text.SavedOnWindows saved_on_windows

check Loops.Nested says 'for i in 1..2 { for w in a b { say $i$w } }; repeat 2 { say r }; for i in 2..1 { say no }' 1a 1b 2a 2b r r
check Loops.Addresses says 'for gid in 192.0.2.255..192.0.3.0 { say $gid }' 192.0.2.255 192.0.3.0
check Variables.Arithmetic says 'let n=6; let n=$(n * 7); say ${n}th $(1 + 2 * 3) $((1+2)*3) $(10-3-2) $(1 << 4 | 0xf ^ 1) $(n % 5 == 2 && n >= 42)' \
  '42th 7 9 5 30 1'
check Variables.FromTheCommandLine ends_alone 0 'x is 3' -D x=3 -e 'say x is $x'
check Variables.FromAMessage ends 0 '0x1234 tcp:9 192.0.2.10 hi 4661' -e "$cast"'
  a send REQ to=192.0.2.2 qpn=0x1234 service=tcp:9 text=hi; p expect REQ as=req
  say $req.local_qpn $req.service $req.from $req.text $(req.qpn + 1)
  p send REP psn=$req.qpn; a expect REP StartingPSN=0x1234 qpn!=0 rnr_retry_count=6..7; assert $(req.service & 0xffff)'
check Variables.AssertShowsValues ends_alone 1 'it does not hold: n is 3' -e 'let n=3; assert $(n == 4)'
included() {
  mkdir -p "$scratch/in/parts"
  echo 'include inner' >"$scratch/in/parts/outer"
  echo 'say inner $n' >"$scratch/in/parts/inner"
  echo 'let n=5; include parts/outer' >"$scratch/in/main.sim"
  echo 'include loop.sim' >"$scratch/in/loop.sim"
  ends_alone 0 'inner 5' "$scratch/in/main.sim" && ends_alone 2 'nest more than 32' "$scratch/in/loop.sim"
}
check Include.RelativeAndBounded included

check Together.BothEnds ends 0 'done' -q -e "$cast"'
  together { p accept count=3; { a connect to=192.0.2.2 count=3; let last=done } }; say $last'
check Together.EachItsOwnVariables ends 0 'REP' -e "$cast"'
  together i in 1..5 { a.$i send REQ to=192.0.2.2 qpn=$i; p.$i expect REQ as=req; sleep 10ms; p.$i send REP psn=$req.qpn }
  for i in 1..5 { a.$i expect REP psn=$i }'
check Together.AFailureEndsTheOthers ends_alone 1 '-e:1:24: assert 0' -e 'together { sleep 3000; assert 0 }'
check Together.ManyConnections ends 0 'latency replies=3001' -q -e "$cast
  together { a connect to=192.0.2.2 count=1000; p accept count=1000 }
  together { a disconnect; { p expect DREQ; p send DREP } }; latency"

check Repeats.AnyMessage ends 0 DREP -e "$up; p resend REP; a expect REP again; a resend RTU; p expect RTU again
  a send DREQ; p expect DREQ; p send DREP; a expect DREP; a resend; a expect DREP again"
check Repeats.AnswerToAnotherId ends 0 DREP -e "$up; p send DREQ local=5; p expect DREP remote=5"
thrice="$asked; repeat 3 { p send REP }"
check Repeats.OfARequestNotYetTaken ends 0 REQ -e "$cast; a send REQ to=192.0.2.2; a resend; a resend
  a.x send SIDR_REQ to=192.0.2.2; sleep 50ms; p expect REQ repeats=2 for=0; p.x expect SIDR_REQ"
check Repeats.WhateverTheUpperTid ends 0 REP -e "$asked; p send REP tid=0x100000001; p send REP tid=0x200000001; a expect REP repeats=1 for=0"
check Repeats.Counted ends 0 REP -e "$thrice; a expect REP repeats=2 for=0"
check Repeats.TooFew ends 1 'expected 3 repeats of the REP, and after 2 came none' \
  -e "$thrice; p.x send REQ to=192.0.2.10; a.x expect REQ; a expect REP repeats=3 within=0.05"
check Repeats.TooMany ends 1 'expected 1 repeats of the REP, and 1 more came' \
  -e "$thrice; p.x send REQ to=192.0.2.10; a.x expect REQ; a expect REP repeats=1 for=0"
check Time.NoSooner ends 0 REP -e "$asked; mark m; sleep 50ms; p send REP; a expect REP since=m after=50ms before=600"
check Time.TooSoon ends 1 'which is sooner than 600.000 s' -e "$asked; p send REP; a expect REP after=600"
check Time.TooLate ends 1 'which is later than 0.010 s' \
  -e "$asked; sleep 20ms; p send REP; p.x send REQ to=192.0.2.10; a.x expect REQ; a expect REP before=10ms"
check Time.Interval ends 1 'repeat 1 came after' -e "$thrice; a expect REP repeats=2 interval=600..700"

fates() {
  play --seed "$1" -e "$cast; a faults loss=30% duplicate=0.3 on=send; a send REQ to=192.0.2.2 count=40" &&
    awk '$3 == "~>" || $3 == "->" { print $4 }' "$scratch/out"
}
seed_decides() {
  local first
  first=$(fates 7) && [[ $first == *lost* && $first == *duplicated* && $first == "$(fates 7)" && $first != "$(fates 8)" ]]
}
check Faults.FollowFromTheSeed seed_decides
check Faults.AFailurePrintsTheSeed ends 1 'come again with --seed 99' --seed 99 \
  -e "$cast; p faults loss=1 kinds=REQ; a send REQ to=192.0.2.2; p expect REQ within=0.1"
check Faults.Reorder ends 0 'held back' -e "$cast; a faults reorder=1 on=send
  a.1 send REQ to=192.0.2.2 qpn=1; a.2 send REQ to=192.0.2.2 qpn=2; p expect REQ qpn=2; p expect REQ qpn=1"
check Faults.Delay ends 0 'delayed by' -e "$cast; p faults delay=0.1..0.2 on=receive
  a send REQ to=192.0.2.2 as=sent; p expect REQ since=sent after=0.1"
check Faults.HandshakesSurviveLoss ends 0 lost --seed 1 -e "$cast; p faults loss=0.3; a answer repeats; p answer repeats
  together { a connect to=192.0.2.2 count=10 every=50ms; p accept count=10 every=50ms }"

side_by_side() {
  ends 1 'expected reason=8' -e "$asked; p send REJ; a expect REJ of=REQ reason=8" &&
    grep -qE '^  ! reason +8 +28$' "$scratch/err" && grep -qE '^    message_rejected +REQ +REQ$' "$scratch/err"
}
check Report.SideBySide side_by_side
mkdir "$scratch/tests"
printf '# Passes.\nsay one\n' >"$scratch/tests/a#1.sim"
printf '# Fails.\nsay "two \xff"\n  assert 0\n' >"$scratch/tests/b.sim"
echo 'assert 0' >"$scratch/tests/c.sim"
as_tap() {
  alone --each --skip c --format tap "$scratch/tests"
  (($? == 1)) && diff <(grep -v '^#' "$scratch/out") - <<'END'
TAP version 13
1..3
ok 1 - a\#1
not ok 2 - b
ok 3 - c # SKIP by --skip
END
}
as_json() {
  alone --each --skip c --format json "$scratch/tests"
  (($? == 1)) && jq -e '[.passed, .failed, .skipped] == [1, 1, 1] and
    (.tests[1] | [.name, .about, .result, .problem.line, .problem.column] == ["b", "Fails.", "failed", 3, 3])' "$scratch/out" >/dev/null
}
check Report.Tap as_tap
check Report.Json as_json

check Mistakes.UnknownField refuses 2:25 "has no field 'colour'" 'a send REQ to=192.0.2.2 colour=red'
check Mistakes.WideValue refuses 2:19 'from 0 to 15' 'a expect REQ  mtu=16'
check Mistakes.InALoopsLastRound refuses 2:43 "'16777216' is not" 'for i in 1..16777216 { a expect REP   qpn=$i }'
check Mistakes.InALoopThatMayNotRun refuses 2:19 "'RQE'" 'repeat 0 { a send RQE }'
check Mistakes.UnknownVariable refuses 2:14 "no variable 'y'" 'let x=1; say $y'
check Mistakes.FieldOfAMessage refuses 2:24 "RTU has no field 'qpn'" 'a expect RTU as=m; say $m.qpn'
check Mistakes.DataTooLong refuses 2:30 'there is room for 56' "a send REQ to=192.0.2.2 text=$(printf %057d 0)"
check Mistakes.NothingToResend refuses 2:1 'nothing was sent yet' 'a resend'
check Mistakes.PeerAsGuest refuses 2:3 'only a guest' 'p register 192.0.2.3'
check Mistakes.DivisionByZero refuses 2:14 'divides by 0' 'let x=0; say $(1 / x)'
check Mistakes.SpacesAroundEquals refuses 2:5 'write: let NAME=VALUE' 'let x = 1'
check Mistakes.TooManyBranches refuses 2:1 'at most 1000 branches' 'together i in 0..1000 { sleep 0 }'
check Mistakes.OpenQuote ends_alone 2 '-e:1:7: this quote is not closed' -e 'let x="a'
check Mistakes.OpenBlock ends_alone 2 "-e:1:10: this '{' has no '}'" -e 'repeat 2 { say x'
check Mistakes.CaptureAsScript ends_alone 2 'give a capture to replay' tests/data/linux-cm.pcap
check Mistakes.NoSuchDevice ends_alone 1 'no such device: none0' -d none0 -e 'say x'

# large STATUS TEXT: checks the script on standard input. Without a limit, each would take minutes or gigabytes.
large() {
  cat >"$scratch/large.sim"
  (
    [[ $(ldd "$sim") == *lib[at]san* ]] || ulimit -v $((1 << 20))
    ends_alone "$1" "$2" --check "$scratch/large.sim"
  )
}
copies() { yes "$2" | head -n "$1"; }
big_word=$'let a=x\n'$(copies 19 'let a=$a$a')
check Size.Words large 2 'large.sim:1000001:1: a script may have 1000000 words' < <(copies 30000000 x)
copies 20000 "#$(printf %099d 0)" >"$scratch/comments.sim"
check Size.Includes large 2 'comments.sim:1:1: with its includes the script is over 64 MiB' < <(copies 999 'include comments.sim')
check Size.Variables large 2 'may take 128 MiB' <<<"$big_word; for i in 1..5000 { let v\$i=\$a }"
check Size.Statement large 2 'grows to over 64 MiB' <<<"$big_word; say $(copies 5000 '$a' | xargs)"
check Size.Addresses large 2 'may have 2097152 addresses' <<<"peer p $(copies 1000 10.0.0.0..10.15.255.255 | xargs)"
check Size.LongRangesAreNotSpelledOut large 2 'large.sim:5002:' < <(echo 'peer p 192.0.2.2' &&
  copies 5000 'for a in 10.0.0.0..10.15.255.255 { p send REQ to=10.0.0.0..10.15.255.255 }'; echo 'the end')
check Size.RangesCarry ends_alone 0 '2001:db8::1:0:1' -e 'for a in 2001:db8::ffff:fffe..2001:db8::1:0:1 { say $a }'
check Size.RangeOfTwoPrefixes ends_alone 2 'a rising range' -e 'for a in 2001:db8::1..2001:db9::2 { say $a }'

runs_in_order() {
  echo 'say two' >"$scratch/two.sim"
  alone -qe 'say one' "$scratch/two.sim" --execute='say $x' -Dx=early -D x=three - -e '' -- "$scratch/two.sim" <<<'say four' &&
    [[ $(grep -oE 'one|two|three|four' "$scratch/out" | xargs) == 'one two three four two' ]]
}
check CommandLine.RunsScriptsAndStatementsInOrder runs_in_order
check CommandLine.UnknownOption ends_alone 2 'see --help' --no-such-option
check CommandLine.MissingValue ends_alone 2 'see --help' -e 'say x' --timeout
check CommandLine.ValueForAFlag ends_alone 2 'see --help' --quiet=no -e 'say x'
check CommandLine.BadValue ends_alone 2 'text, tap or json' --format xml -e 'say x'

# manual_example FILE N: prints its Nth block without a language.
manual_example() { awk -v n="$2" '/^```/ { inside = !inside; plain = inside && $0 == "```"; count += plain; next } plain && count == n' "docs/$1"; }
check Manual.Branches ends 0 REP -e "$(manual_example sim-language.md 1)"
check Manual.Faults ends 0 RTU --seed 1 -e "$(manual_example sim-language.md 2)"
check Manual.RegressionTest ends 0 'reason=8' -e "$(manual_example madmux-sim.md 1 | sed 's/before=1/before=600/')"
check Manual.ConformanceScript alone --check --conformance 192.0.2.1:7000 -e "$(manual_example conformance.md 1)"

suite_is_sound() {
  local script count=0
  alone --check --conformance 192.0.2.1:7000 tools/sim/conformance || return
  for script in tools/sim/conformance/*.sim; do
    grep -q '^# Why: ' "$script" || return
    count=$((count + 1))
  done
  ((count >= 60))
}
check Suite.HasNoMistakeAndGivesItsReasons suite_is_sound
((failures == 0))
