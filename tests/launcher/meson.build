# A sanitized preload cannot be loaded into the programs that this test starts.
if get_option('b_sanitize') == 'none'
  c = meson.get_compiler('c')
  plug_in = shared_module('plug-in', 'plug-in.c', dependencies: rdmacm_dep)
  probe = executable('launcher-probe', 'probe.c', dependencies: dependency('dl'))
  test('launcher', find_program('choice.sh'), args: [madmuxd_exe, madmux_run_exe, probe], depends: preload_lib,
    timeout: 120)
  test('launcher-plug-in', madmux_run_exe, args: [probe, plug_in], depends: preload_lib)
  if c.has_link_argument('-fsanitize=address')
    sanitized = executable('launcher-probe-asan', 'probe.c', c_args: '-fsanitize=address',
      link_args: '-fsanitize=address', dependencies: dependency('dl'))
    test('launcher-asan', madmux_run_exe, args: ['env', 'ASAN_OPTIONS=detect_leaks=0', sanitized], depends: preload_lib)
  endif
endif
