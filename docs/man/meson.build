# Every NAME.SECTION.scd here is a page. A new one is seen at the next "meson setup --reconfigure".
scdoc = find_program('scdoc', native: true, required: false)
if not scdoc.found()
  warning('The man pages are left out; install scdoc to get them.')
  subdir_done()
endif

pages = run_command('find', meson.current_source_dir(), '-name', '*.[13578].scd', '-printf', '%P\n', check: true)
foreach source : pages.stdout().split()
  page = fs.stem(source)
  custom_target(page,
    input: source, output: page, command: scdoc, feed: true, capture: true,
    install: true, install_dir: get_option('mandir') / 'man' + page.split('.')[-1])
endforeach
install_symlink('madmux_rdma_import.3', pointing_to: 'madmux_rdma_export.3', install_dir: get_option('mandir') / 'man3')
install_symlink('rdmacm-mux.8', pointing_to: 'madmuxd.8', install_dir: get_option('mandir') / 'man8')
