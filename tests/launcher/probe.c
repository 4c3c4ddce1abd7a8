/* Prints which way the preload sends this process: "daemon" or "direct". With a plug-in, calls that instead.
 */
#include <dlfcn.h>
#include <err.h>
#include <stdio.h>
#include <sys/stat.h>

int main(int argc, char** argv) {
  if (argc == 2) {
    void* plug_in = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL);
    if (!plug_in) errx(1, "%s", dlerror());
    return ((int (*)(void))dlsym(plug_in, "reaches_librdmacm"))() ? 0 : 1;
  }
  /* On the way to the daemon, /dev/null stands in for the device. */
  struct stat device, null;
  const int is_served = stat("/dev/infiniband/rdma_cm", &device) == 0 && stat("/dev/null", &null) == 0 &&
                        device.st_rdev == null.st_rdev;
  puts(is_served ? "daemon" : "direct");
  return 0;
}
