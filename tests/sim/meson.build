foreach name : ['captures', 'capture-files', 'language', 'statements', 'demo']
  test('sim-' + name, find_program(name + '.sh'),
    args: name == 'demo' ? ['--no-build'] : [],
    env: {'MADMUX_BUILD': meson.project_build_root()},
    workdir: meson.project_source_root(),
    depends: [madmuxd_exe, madmux_sim_exe],
    timeout: 300)
endforeach

test('bench-subject',
  executable('bench-subject-tests', 'bench_subject_test.cpp', bench_subject_sources,
    link_args: '-Wl,--wrap=fork,--wrap=kill,--wrap=mkdtemp',
    override_options: one_unit,
    dependencies: [gtest_dep, base_dep, proto_dep]),
  protocol: 'gtest')
