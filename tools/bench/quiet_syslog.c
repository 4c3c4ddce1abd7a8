/* Preloaded into an rdmacm-mux binary, which logs once for each client on every wake-up. */

#include <syslog.h>

__attribute__((constructor)) static void mask_debug_logging(void) { setlogmask(LOG_UPTO(LOG_INFO)); }
