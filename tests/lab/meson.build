# Programs that only the lab runs. A scenario's folder may have a meson.build of its own.
executable('lab-hold', 'hold.cpp', dependencies: dependency('librdmacm'))

lab_folders = run_command(
  'find', meson.current_source_dir(), '-mindepth', '2', '-maxdepth', '2', '-name', 'meson.build', '-printf', '%P\n',
  check: true,
).stdout().split()
foreach file : lab_folders
  subdir(file.split('/')[0])
endforeach
