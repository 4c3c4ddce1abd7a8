# Programs that only the lab runs.
rdmacm_dep = dependency('librdmacm')
executable('lab-hold', 'hold.cpp', dependencies: rdmacm_dep)
subdir('library')
subdir('run-differential')
