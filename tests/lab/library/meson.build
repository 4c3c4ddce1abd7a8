executable('cm-puppet', 'cm-puppet.cpp', dependencies: examples_dep)
executable('linux-echo', 'linux-echo.c', dependencies: [rdmacm_dep, verbs_dep, threads_dep])
executable('close-and-bind', 'close-and-bind.cpp', dependencies: [examples_dep, rdmacm_dep])
