// A library with hidden visibility, which plugin_host.cpp opens. It must share the host's state.
#include "plugin.hpp"

extern "C" [[gnu::visibility("default")]] void observe_in_plugin(plugin::Observed* observed) {
  *observed = plugin::observe();
  lamina::detail::note_overflow();
}
