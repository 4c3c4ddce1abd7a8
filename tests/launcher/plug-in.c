/* Brings librdmacm into a program that is not linked with it, where the preload must still find it. */
#include <errno.h>
#include <rdma/rdma_cma.h>

/* Only librdmacm gives these errors: the first where the host has a device, and the second where it has none.
 */
int reaches_librdmacm(void) {
  struct rdma_event_channel channel = {-1};
  return rdma_get_cm_event(&channel, NULL) == -1 && (errno == EINVAL || errno == ENODEV);
}
