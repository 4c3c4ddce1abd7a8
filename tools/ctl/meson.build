# These have unit tests, which compile them again.
record_source = files('record.cpp')
kernel_row_sources = files('infer_owners.cpp', 'kernel_rows.cpp')
madmuxctl_exe = executable('madmuxctl',
  'actions.cpp', 'clients.cpp', 'columns.cpp', 'daemons.cpp', 'doctor.cpp', 'doctor_address.cpp', 'doctor_boot.cpp',
  'doctor_daemon.cpp', 'doctor_failures.cpp', 'doctor_host.cpp', 'doctor_kernel.cpp', 'doctor_network.cpp', 'event_channels.cpp',
  'kernel_ids.cpp', kernel_row_sources, 'listings.cpp', 'main.cpp', 'metrics.cpp',
  'output.cpp', 'owners.cpp', 'processes.cpp', record_source, 'row_printer.cpp', 'settings.cpp',
  'socket_holders.cpp', 'socket_peers.cpp', 'table.cpp', 'top.cpp', 'trace.cpp',
  cpp_args: '-DMADMUX_DATA_DIR="@0@"'.format(get_option('prefix') / get_option('datadir') / 'madmux'),
  dependencies: [config_dep, fabric_dep, kernel_cm_dep, cli11_dep, json_dep, pcap_writer_dep],
  install: true)
