madmuxctl_exe = executable('madmuxctl',
  'actions.cpp', 'daemons.cpp', 'doctor.cpp', 'doctor_host.cpp', 'listings.cpp', 'main.cpp', 'metrics.cpp',
  'output.cpp', 'owners.cpp', 'pcap.cpp', 'processes.cpp', 'record.cpp', 'socket_peers.cpp', 'trace.cpp',
  dependencies: [base_dep, proto_dep, fabric_dep, netlink_dep, cli11_dep, json_dep],
  install: true)
