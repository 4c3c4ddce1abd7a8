<!-- A guest with a pvrdma device, served by madmuxd on rxe0. docs/qemu.md explains what to change. -->
<domain type='kvm' xmlns:qemu='http://libvirt.org/schemas/domain/qemu/1.0'>
  <name>pvrdma-guest</name>
  <!-- Give the object "shared-ram" below the same size. -->
  <memory unit='GiB'>2</memory>
  <!-- The host's RDMA device pins what the guest registers. -->
  <memtune>
    <hard_limit unit='GiB'>4</hard_limit>
  </memtune>
  <!-- pvrdma needs every memory-backend-ram to be shared, and libvirt cannot make a shared one. This turns
       libvirt's own backend into another type; the arguments below leave it unused. -->
  <memoryBacking>
    <source type='memfd'/>
  </memoryBacking>
  <vcpu>2</vcpu>
  <os>
    <type arch='x86_64' machine='pc'>hvm</type>
  </os>
  <features>
    <acpi/>
  </features>
  <devices>
    <disk type='file' device='disk'>
      <driver name='qemu' type='qcow2'/>
      <source file='/var/lib/libvirt/images/pvrdma-guest.qcow2'/>
      <target dev='vda' bus='virtio'/>
    </disk>
    <!-- Function 0 of pvrdma's slot. Its MAC makes the guest's CA GUID, so each guest needs its own. -->
    <interface type='bridge'>
      <mac address='52:54:00:00:10:01'/>
      <source bridge='br0'/>
      <model type='vmxnet3'/>
      <address type='pci' domain='0x0000' bus='0x00' slot='0x10' function='0x0' multifunction='on'/>
    </interface>
    <console type='pty'/>
  </devices>
  <qemu:commandline>
    <qemu:arg value='-object'/>
    <qemu:arg value='memory-backend-ram,id=shared-ram,size=2G,share=on'/>
    <qemu:arg value='-machine'/>
    <qemu:arg value='memory-backend=shared-ram'/>
    <qemu:arg value='-chardev'/>
    <qemu:arg value='socket,id=mads,path=/var/run/rdmacm-mux-rxe0-1,reconnect=1'/>
    <!-- In JSON, as libvirt writes its own devices: QEMU makes those last, and vmxnet3 must come first. -->
    <qemu:arg value='-device'/>
    <qemu:arg value='{"driver":"pvrdma","addr":"10.1","ibdev":"rxe0","netdev":"br0","mad-chardev":"mads","dev-caps-max-ah":4096}'/>
  </qemu:commandline>
</domain>
