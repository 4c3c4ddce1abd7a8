# shellcheck shell=bash disable=SC2034
# Ways to break madmux's CM, each with the script that must notice.
# Name | file in src/core/handshake | old text | new text, in which ON says whether the mutant is chosen | script | its complaint
MUTANTS=(
  "one-retry-short|sender.cpp|if (connection.sends >|if (connection.sends + ON >|passive-rep-sent-timeout|expected 3 repeats of the REP, and after 2"
  "hasty-timer|sender.cpp|request.get8(req::local_cm_timeout)|request.get8(req::local_cm_timeout) - 7 * ON|passive-dreq-sent-drep-stops-repeats|sooner than"
  "any-qpn|receiver.cpp|mad.get(dreq::remote_qpn) != connection.own_qp().qpn|(!ON and mad.get(dreq::remote_qpn) != connection.own_qp().qpn)|passive-established-dreq-wrong-qpn|DISCONNECTED"
  "never-stale|receiver.cpp|connections_.by_peer_qp(peer)|ON ? nullptr : connections_.by_peer_qp(peer)|stale-req|no REJ came"
  "one-rtu|receiver.cpp|sender_.send(connection, make_rtu(connection))|if (!ON) sender_.send(connection, make_rtu(connection))|active-established-repeated-rep|no RTU came"
  "wrong-tid|mad_handshake.cpp|connection.dreq_tid|connection.dreq_tid + ON|passive-established-dreq|expected tid_low="
  "sidr-status-lost|receiver.cpp|mad.get8(sidr_rep::status)|ON ? 0 : mad.get8(sidr_rep::status)|sidr-active-refused|expected event=UNREACHABLE"
)
