#!/bin/bash
# madmux-sim reads a capture however it was taken or saved, and says what is wrong with one that it cannot read.
set -uo pipefail
# shellcheck source=tests/sim/lib.sh
source tests/sim/lib.sh

data=tests/data
both='guest a 192.0.2.1 2001:db8::1; guest b 192.0.2.2 2001:db8::2'
mapfile -t mads < <(awk '{ print $6 }' $data/linux-cm.txt)
req=${mads[0]} rep=${mads[1]}

# Addresses and MADs, one message a line.
contents() { "$sim" --decode "$1" --format json | jq -r '"\(.from) \(.to) \(.mad)"'; }
same_as_text() { diff <(contents "$1") <(contents $data/linux-cm.txt) && [[ $(contents "$1" | wc -l) == 32 ]]; }

for file in linux-cm{.pcap,.pcapng,-sll.pcap,-vlan.pcap}; do
  check "Saved.$file" same_as_text "$data/$file"
done
editcap -F nsecpcap $data/linux-cm.pcap "$scratch/nano.pcap"
check Saved.Nanoseconds same_as_text "$scratch/nano.pcap"
piped() { diff <(contents - < <(cat $data/linux-cm.pcapng)) <(contents $data/linux-cm.txt); }
check Saved.Piped piped

# pcap FILE LINK-TYPE PACKET-IN-HEX...
pcap() {
  local packet hex
  hex=a1b2c3d40002000400000000000000000000ffff$(printf %08x "$2")
  for packet in "${@:3}"; do hex+=$(printf '0000000100000000%08x%08x' $((${#packet} / 2)) $((${#packet} / 2)))$packet; done
  tr a-f A-F <<<"$hex" | basenc --base16 -d >"$1"
}

macs=020000000002020000000001
gids=20010db800000000000000000000000120010db8000000000000000000000002
ud() { echo "6400ffff00000001000000008001000000000001${1}00000000"; }
udp=c00012b701200000$(ud "$req")
ipv4=450001340000400040110000c0000201c0000202$udp
grh=6000000001181b40$gids$(ud "$req")
# lrh NEXT-HEADER DESTINATION-LID SOURCE-LID WORDS
lrh() { printf '00%02x%04x%04x%04x' "$1" "$2" "$4" "$3"; }
# erf TYPE-AND-FLAGS PAYLOAD
erf() { printf '0000000000000000%s%04x0000%04x%s' "$1" $((16 + ${#2} / 2)) $((${#2} / 2)) "$2"; }

# carries 'FROM TO' LINK-TYPE PACKET...: it has the one REQ, and tshark agrees that there is one.
carries() {
  pcap "$scratch/made.pcap" "${@:2}"
  [[ $(contents "$scratch/made.pcap") == "$1 $req" ]] &&
    [[ $(tshark -n -r "$scratch/made.pcap" 2>/dev/null) == *'CM: ConnectRequest'* ]]
}
v4='192.0.2.1 192.0.2.2' v6='2001:db8::1 2001:db8::2'
check Links.RoceV1 carries "$v6" 1 "${macs}8915$grh"
check Links.TwoVlanTags carries "$v4" 1 "${macs}88a8000181000002""0800$ipv4"
check Links.Ipv4Options carries "$v4" 1 "${macs}0800460001380000400040110000c0000201c000020201010100$udp"
check Links.Ipv6Options carries "$v6" 1 "${macs}86dd6000000001280040${gids}1100010400000000$udp"
cooked2=0800000000000002000100060200000000010000$ipv4
check Links.Cooked2OnTwoNetdevs carries "$v4" 276 "$cooked2" "$cooked2"
check Links.RawIp carries "$v4" 101 "$ipv4"
check Links.InfiniBandWithGrh carries "$v6" 197 "$(erf 1504 "$(lrh 3 2 1 82)${grh}0000")"
check Links.InfiniBandByLid carries "$v4" 197 "$(erf 1504 "$(lrh 2 2 1 72)$(ud "$req")0000")"
check Links.AmongOtherTraffic carries "$v4" 1 "${macs}08060001080006040001" "${macs}0800${ipv4/c00012b7/c0000035}" \
  "${macs}0800${ipv4/6400ffff00000001/0400ffff00000011}" "${macs}0800${ipv4/0107020/0103020}" "${macs}0800$ipv4" 00
answer_by_lid() {
  pcap "$scratch/ib.pcap" 197 "$(erf 9504 "0000000000000000$(lrh 2 2 1 72)$(ud "$req")")" "$(erf 1504 "$(lrh 2 1 2 72)$(ud "$rep")")"
  ends_alone 0 '[1] 192.0.2.2 > 192.0.2.1  REP' --decode "$scratch/ib.pcap"
}
check Links.AnswerByLid answer_by_lid
overlapping() {
  editcap -r -t -0.3 $data/linux-cm.pcap "$scratch/second.pcap" 6-10
  editcap -r $data/linux-cm.pcap "$scratch/first.pcap" 1-5
  mergecap -F pcap -w "$scratch/mixed.pcap" "$scratch"/{first,second}.pcap
  [[ $("$sim" --decode "$scratch/mixed.pcap" | awk '{ printf "%s", $3 }') == '[1][2][2][2][2][2][1][1][1][1]' ]]
}
check Exchanges.Overlapping overlapping

head -c 1000 $data/linux-cm.pcap >"$scratch/cut.pcap"
head -c 10 $data/linux-cm.pcap >"$scratch/header.pcap"
head -c 1500 $data/linux-cm.pcapng >"$scratch/cut.pcapng"
editcap -s 96 $data/linux-cm.pcap "$scratch/snapped.pcap"
gzip <$data/linux-cm.pcap >"$scratch/packed.gz"
pcap "$scratch/wifi.pcap" 105 0000
pcap "$scratch/arp.pcap" 1 "${macs}08060001080006040001"
cut_off() { ends_alone 2 'cut off or damaged after packet 2' --decode "$scratch/cut.pcap" && said ' REP '; }
check Damaged.CutOff cut_off
check Damaged.CutOffPcapng ends_alone 2 'cut off or damaged after packet' --check -e "$both; replay $scratch/cut.pcapng"
check Damaged.Header ends_alone 2 'damaged in its header' --decode "$scratch/header.pcap"
check Damaged.SnapshotLength ends_alone 2 'packet 1 has only 96 of its 322 bytes' --decode "$scratch/snapped.pcap"
check Damaged.Compressed ends_alone 2 'is compressed' --decode "$scratch/packed.gz"
check Damaged.OtherLink ends_alone 2 "frames of type '802.11'" --decode "$scratch/wifi.pcap"
check Damaged.NoCm ends_alone 2 'no CM message among its 1 packets' --decode "$scratch/arp.pcap"
check Damaged.Foreign ends_alone 2 'is neither pcap, pcapng nor' --decode "$sim"
check Damaged.Folder ends_alone 2 'Is a directory' --decode "$scratch"

check Replay.Pcapng ends 0 SIDR_REP -e "$both; replay $data/linux-cm.pcapng"
check Replay.NeedsAnEnd ends_alone 2 'or else map=' --check -e "guest a 192.0.2.9; replay $data/linux-cm.pcap"
mapped() {
  ends 0 DREP --capture "$scratch/run.pcap" -e "guest a 198.51.100.1; peer p 198.51.100.2
    replay $data/linux-cm.pcap 1 map=192.0.2.1=198.51.100.1,192.0.2.2=198.51.100.2 pace=captured" &&
    [[ $(contents "$scratch/run.pcap" | wc -l) == 5 && $(contents "$scratch/run.pcap") != *c000020[12]* ]] &&
    [[ $(tshark -n -r "$scratch/run.pcap" 2>/dev/null | grep -c 'CM: ') == 5 ]]
}
check Replay.MappedAndWritten mapped

# The scripts of the two sides play against each other, and send the captured private data and parameters.
scripts_meet() {
  local left right kept='[.kind, .from, .fields.starting_psn, .fields.reason, .fields.data, .fields.private_data]'
  left=$("$sim" --to-script $data/linux-cm.pcap | sed '/^sleep/d; s/^peer t/guest a/; s/^t\./a./')
  right=$("$sim" --to-script $data/linux-cm.pcap --play 192.0.2.2 --play 2001:db8::2 | sed '/^sleep/d')
  play --capture "$scratch/run.pcap" -e "$(grep -hE '^(guest|peer)' <<<"$left"$'\n'"$right")
    together { {
      $(grep '^a\.' <<<"$left")
    }; {
      $(grep '^t\.' <<<"$right")
    } }" &&
    diff <("$sim" --decode "$scratch/run.pcap" --format json | jq -c "$kept" | sort) \
      <("$sim" --decode $data/linux-cm.pcap --format json | jq -c "$kept" | sort)
}
check ToScript.BothSidesMeet scripts_meet
keeps_a_wrong_id() {
  sed -n '1,3p' $data/linux-cm.txt | sed '3s/e95647cc/0badc0de/' >"$scratch/wrong.txt"
  ends_alone 0 'send RTU remote=0xbadc0de' --to-script "$scratch/wrong.txt"
}
check ToScript.KeepsAWrongId keeps_a_wrong_id

# tshark is a second reading of the specification. Each triple is our name, its name, and a value.
# Its version 4.0 misplaces the flow label and the packet rate, so those are left out.
# fields_agree KIND TRIPLE...
fields_agree() {
  local triple ours theirs value sent='' wanted=() options=() got
  for triple in "${@:2}"; do
    read -r ours theirs value <<<"$triple"
    sent+=" $ours=$value" wanted+=("$value") options+=(-e "infiniband.cm.$theirs")
  done
  play --capture "$scratch/run.pcap" -e "peer p 192.0.2.2; p send $1 to=192.0.2.9 $sent" || return
  read -ra got < <(tshark -n -r "$scratch/run.pcap" -c 1 -T fields "${options[@]}" 2>/dev/null)
  diff <(printf '%d\n' "${got[@]}") <(printf '%d\n' "${wanted[@]}")
}
check Fields.Req fields_agree REQ 'local_q_key req.localqkey 11' 'local_qpn req.localqpn 12' 'responder_resources req.responderres 13' \
  'local_eecn req.localeecn 14' 'initiator_depth req.initdepth 15' 'remote_eecn req.remoteeecn 16' \
  'remote_cm_response_timeout req.remoteresptout 17' 'transport_service_type req.transpsvctype 2' 'starting_psn req.startpsn 18' \
  'local_cm_response_timeout req.localresptout 19' 'retry_count req.retrcount 5' 'partition_key req.pkey 20' 'rdc_exists req.rdcexist 1' \
  'rnr_retry_count req.rnrretrcount 6' 'max_cm_retries req.maxcmretr 9' 'primary_hop_limit req.prim_hoplim 21' 'primary_sl req.prim_sl 10' \
  'alternate_local_port_lid req.alt_locallid 22' 'alternate_remote_port_lid req.alt_remotelid 23' \
  'alternate_traffic_class req.alt_tfcclass 26' 'alternate_hop_limit req.alt_hoplim 27' \
  'alternate_sl req.alt_sl 11' 'alternate_subnet_local req.alt_subnetlocal 1' 'alternate_local_ack_timeout req.alt_localacktout 28'
check Fields.Rep fields_agree REP 'local_q_key rep.localqkey 11' 'local_qpn rep.localqpn 12' 'local_ee_context_number rep.localeecn 13' \
  'starting_psn rep.startpsn 14' 'responder_resources rep.respres 15' 'initiator_depth rep.initdepth 16' \
  'target_ack_delay rep.tgtackdelay 17' 'failover_accepted rep.failoveracc 2' 'rnr_retry_count rep.rnrretrcount 5' 'srq rep.srq 1'
((failures == 0))
