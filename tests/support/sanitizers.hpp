// Which sanitizer the build has, in one spelling for g++ and Clang.
#pragma once

#if defined(__has_feature)
#define LAMINA_HAS_FEATURE(feature) __has_feature(feature)
#else
#define LAMINA_HAS_FEATURE(feature) 0
#endif

#if defined(__SANITIZE_ADDRESS__) || LAMINA_HAS_FEATURE(address_sanitizer)
#define LAMINA_SANITIZED_ADDRESSES
#endif

#if defined(__SANITIZE_THREAD__) || LAMINA_HAS_FEATURE(thread_sanitizer)
#define LAMINA_SANITIZED_THREADS
#endif
