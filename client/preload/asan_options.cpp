// AddressSanitizer refuses to start if a library is loaded ahead of its own, as a preloaded one is. Ours is
// harmless there: it replaces no allocator, and passes each call on to the sanitizer's version.

// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" [[gnu::no_sanitize_address]] const char* __asan_default_options() {
  return "verify_asan_link_order=0";
}
