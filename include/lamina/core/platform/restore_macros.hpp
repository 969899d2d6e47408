// Restores the other libraries' macros that hide_macros.hpp undefined. lamina.hpp includes this
// file last.
#pragma once

#pragma pop_macro("emit")
#pragma pop_macro("foreach")
#pragma pop_macro("forever")
#pragma pop_macro("signals")
#pragma pop_macro("slots")
#pragma pop_macro("Bool")
#pragma pop_macro("False")
#pragma pop_macro("None")
#pragma pop_macro("Status")
#pragma pop_macro("Success")
#pragma pop_macro("TileShape")
#pragma pop_macro("True")
#pragma pop_macro("I")
#pragma pop_macro("complex")
#pragma pop_macro("far")
#pragma pop_macro("interface")
#pragma pop_macro("max")
#pragma pop_macro("min")
#pragma pop_macro("near")
#pragma pop_macro("small")
