test('docs', find_program('docs.sh'), args: [madmuxd_exe, madmuxctl_exe, madmux_sim_exe], timeout: 300)
test('links', find_program('links.sh'))
test('deps', find_program('deps.sh'), timeout: 120)
