executable('lab-forker', 'forker.c', dependencies: [rdmacm_dep, threads_dep])
