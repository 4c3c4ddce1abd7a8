released_programs = [madmuxctl_exe, madmux_run_exe, madmux_sim_exe, madmux_bench_exe, madmuxd_exe]
released_path = environment()
foreach program : released_programs
  released_path.prepend('PATH', fs.parent(program.full_path()))
endforeach

# Not with protocol: 'gtest', which would leave a report in the working directory.
test('released',
  executable('released-tests', 'old_state.cpp', 'released_test.cpp', 'state1_test.cpp', 'transcript.cpp',
    cpp_args: '-DLIBRARY_PATH="@0@"'.format(fs.parent(madmux_lib.full_path()) / 'libmadmux.so.0'),
    override_options: one_unit,
    dependencies: [test_support_dep, core_dep, state_dep, dependency('dl')]),
  env: released_path, workdir: meson.current_source_dir(),
  depends: released_programs + madmux_lib, timeout: 300)

test('released-state-2',
  executable('released-state2-tests', 'state2_test.cpp', dependencies: [test_support_dep, server_dep, json_dep]),
  env: released_path, workdir: meson.current_source_dir(), depends: [madmuxd_exe, madmuxctl_exe], timeout: 300)
