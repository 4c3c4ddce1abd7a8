# Relative to the program, so that an installation can be moved.
preload_from_bindir = run_command('realpath', '--no-symlinks', '--canonicalize-missing',
  '--relative-to', get_option('prefix') / get_option('bindir'), get_option('prefix') / preload_dir,
  check: true).stdout().strip()

madmux_run_exe = executable('madmux-run', 'main.cpp', choice_source,
  cpp_args: '-DMADMUX_PRELOAD_DIR="@0@"'.format(preload_from_bindir),
  dependencies: madmux_static_dep,
  install: true)
