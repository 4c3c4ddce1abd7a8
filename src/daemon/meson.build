madmuxd_exe = executable('madmuxd',
  'address_manager.cpp', 'daemon.cpp', 'kernel_channels.cpp', 'kernel_cm.cpp', 'kernel_ports.cpp', 'main.cpp',
  'port_manager.cpp', 'port_survey.cpp', 'qp_watch.cpp', 'runtime_dir.cpp', 'socket_files.cpp',
  dependencies: [config_dep, control_dep, server_dep],
  install: true)
install_symlink('rdmacm-mux', pointing_to: 'madmuxd', install_dir: get_option('bindir'))
