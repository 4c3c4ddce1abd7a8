madmuxctl_exe = executable('madmuxctl',
  'actions.cpp', 'daemons.cpp', 'doctor.cpp', 'doctor_boot.cpp', 'doctor_host.cpp', 'doctor_network.cpp',
  'listings.cpp', 'main.cpp', 'metrics.cpp',
  'output.cpp', 'owners.cpp', 'processes.cpp', 'record.cpp', 'socket_peers.cpp', 'trace.cpp',
  cpp_args: '-DMADMUX_DATA_DIR="@0@"'.format(get_option('prefix') / get_option('datadir') / 'madmux'),
  dependencies: [base_dep, proto_dep, fabric_dep, netlink_dep, cli11_dep, json_dep, pcap_writer_dep],
  install: true)
