# Programs that only the lab runs.
executable('lab-hold', 'hold.cpp', dependencies: rdmacm_dep)
executable('lab-exchange', 'exchange.cpp', dependencies: [rdmacm_dep, verbs_dep])
subdir('library')
subdir('run-differential')
subdir('networks')
subdir('direct')
subdir('whole-host')
subdir('sockets')
