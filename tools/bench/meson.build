stand_in_dir = get_option('libdir') / 'madmux'
foreach module : ['umad-stand-in', 'quiet-syslog']
  shared_module(module, module.underscorify() + '.c',
    name_prefix: '',
    dependencies: umad_dep.partial_dependency(compile_args: true, includes: true),
    override_options: ['b_sanitize=none'],
    install: true,
    install_dir: stand_in_dir)
endforeach

# A test uses these too.
bench_subject_sources = files('relay.cpp', 'subject.cpp')

# Apart from the rest, since <madmux/madmux.hpp> and src/base each have a madmux::Error.
bench_deps = [base_dep, proto_dep, cli11_dep, madmux_dep]
bench_features = static_library('bench-features', 'features.cpp', dependencies: bench_deps)

madmux_bench_exe = executable('madmux-bench',
  'growth.cpp', 'latency.cpp', 'library.cpp', 'load.cpp', 'main.cpp', 'memory.cpp', 'players.cpp',
  bench_subject_sources,
  cpp_args: '-DMODULE_DIR="@0@"'.format(get_option('prefix') / stand_in_dir),
  link_with: bench_features,
  dependencies: bench_deps,
  install: true)

# It judges no speed, but fails if a MAD is lost, doubled or wrong.
test('bench', madmux_bench_exe, args: ['--shrink', '50', '--rounds', '2'], depends: madmuxd_exe, timeout: 300)
