# The tests use these parts too.
sim_dep = declare_dependency(
  link_with: static_library('sim', 'capture.cpp', 'end.cpp', 'links.cpp', dependencies: [proto_dep, base_dep]),
  dependencies: [proto_dep, base_dep])

# madmuxctl writes its captures with this too.
pcap_dep = dependency('libpcap', include_type: 'system')
pcap_writer_dep = declare_dependency(
  link_with: static_library('pcap-writer', '../ctl/pcap.cpp', dependencies: [proto_dep, pcap_dep]),
  dependencies: pcap_dep)

# Relative to the program, so that an installation can be moved.
suite_dir = get_option('datadir') / 'madmux' / 'conformance'
suite_from_bindir = run_command('realpath', '--no-symlinks', '--canonicalize-missing',
  '--relative-to', get_option('prefix') / get_option('bindir'), get_option('prefix') / suite_dir,
  check: true).stdout().strip()
install_subdir('conformance', install_dir: suite_dir, strip_directory: true)

madmux_sim_exe = executable('madmux-sim',
  'app_link.cpp', 'commands.cpp', 'exchange.cpp', 'expression.cpp', 'fabric.cpp', 'faults.cpp', 'fields.cpp',
  'harness.cpp', 'main.cpp', 'packets.cpp', 'plans.cpp', 'player.cpp', 'recording.cpp', 'replay.cpp', 'report.cpp',
  'runner.cpp', 'scheduler.cpp', 'script.cpp', 'stage.cpp', 'statement.cpp', 'transcribe.cpp', 'variables.cpp',
  cpp_args: '-DMADMUX_SUITE_DIR="@0@"'.format(suite_from_bindir),
  dependencies: [sim_dep, fabric_dep, cli11_dep, json_dep, pcap_writer_dep],
  # Its files share heavy headers, which take most of their time.
  override_options: ['unity=on', 'unity_size=100'],
  install: true)

madmux_sim_app_exe = executable('madmux-sim-app', 'app/main.cpp', 'app/session.cpp',
  include_directories: root_inc, dependencies: [dependency('librdmacm'), threads_dep], install: true)
