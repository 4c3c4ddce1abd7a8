# systemd and udev look in lib/, whatever libdir is.
unit_dir = 'lib/systemd/system'

configure_file(
  input: 'systemd/madmuxd.service.in',
  output: 'madmuxd.service',
  configuration: {'bindir': get_option('prefix') / get_option('bindir'), 'config_file': config_file},
  install_dir: unit_dir)
install_data('systemd/madmuxd.socket', 'systemd/madmuxd@.socket', 'systemd/madmuxd-before-ib-cm.service',
  install_dir: unit_dir)
configure_file(
  input: 'systemd/madmux-proxy@.service.in',
  output: 'madmux-proxy@.service',
  configuration: {'proxy': get_option('prefix') / preload_dir / 'madmux-proxy'},
  install_dir: unit_dir)
install_data('systemd/madmux-proxy@.socket', install_dir: unit_dir)
install_data('systemd/sysusers.conf', rename: 'madmux.conf', install_dir: 'lib/sysusers.d')
install_data('systemd/modules-load.conf', rename: 'madmux.conf', install_dir: 'lib/modules-load.d')
install_data('udev/70-madmux.rules', install_dir: 'lib/udev/rules.d')
install_data('madmuxd.json', 'systemd/manage-addresses.conf', install_dir: get_option('datadir') / 'madmux')
install_data('initramfs/dracut.conf', 'initramfs/initramfs-tools-hook', 'initramfs/no-ib-cm.conf',
  install_dir: get_option('datadir') / 'madmux')
meson.add_install_script('install-config', files('madmuxd.json'), config_file)

completions_dir = get_option('datadir') / 'bash-completion/completions'
install_data('completions/madmux.bash', rename: 'madmuxd', install_dir: completions_dir)
foreach program : ['rdmacm-mux', 'madmuxctl', 'madmux-sim']
  install_symlink(program, pointing_to: 'madmuxd', install_dir: completions_dir)
endforeach
