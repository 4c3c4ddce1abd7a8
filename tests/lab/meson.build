# Programs that only the lab runs.
rdmacm_dep = dependency('librdmacm')
executable('lab-hold', 'hold.cpp', dependencies: rdmacm_dep)
executable('lab-exchange', 'exchange.cpp', dependencies: [rdmacm_dep, verbs_dep])
subdir('library')
subdir('run-differential')
subdir('networks')
