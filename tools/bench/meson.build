stand_in_dir = get_option('libdir') / 'madmux'
shared_module('umad-stand-in', 'umad_stand_in.c',
  name_prefix: '',
  dependencies: umad_dep.partial_dependency(compile_args: true, includes: true),
  override_options: ['b_sanitize=none'],
  install: true,
  install_dir: stand_in_dir)

madmux_bench_exe = executable('madmux-bench',
  'latency.cpp', 'load.cpp', 'main.cpp', 'memory.cpp', 'players.cpp', 'relay.cpp', 'subject.cpp',
  cpp_args: '-DSTAND_IN_PATH="@0@"'.format(get_option('prefix') / stand_in_dir / 'umad-stand-in.so'),
  dependencies: [base_dep, proto_dep, cli11_dep],
  install: true)

# It judges no speed, but fails if a MAD is lost, doubled or wrong.
test('bench', madmux_bench_exe, args: ['--shrink', '50', '--rounds', '2'], depends: madmuxd_exe, timeout: 300)
