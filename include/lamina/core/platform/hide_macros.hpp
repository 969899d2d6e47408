// Temporarily undefines the macros of common libraries that are spelled like ordinary names, so
// that a program may include those libraries before Lamina. lamina.hpp includes this file first,
// and restore_macros.hpp last.
#pragma once

// These are Qt's keywords.
#pragma push_macro("emit")
#undef emit
#pragma push_macro("foreach")
#undef foreach
#pragma push_macro("forever")
#undef forever
#pragma push_macro("signals")
#undef signals
#pragma push_macro("slots")
#undef slots

// These are Xlib's types and constants. Eigen refuses to compile while `Success` is defined.
#pragma push_macro("Bool")
#undef Bool
#pragma push_macro("False")
#undef False
#pragma push_macro("None")
#undef None
#pragma push_macro("Status")
#undef Status
#pragma push_macro("Success")
#undef Success
#pragma push_macro("TileShape")
#undef TileShape
#pragma push_macro("True")
#undef True

// These are the imaginary unit and the keyword of <complex.h>.
#pragma push_macro("I")
#undef I
#pragma push_macro("complex")
#undef complex

// These are the functions and keywords of <windows.h>.
#pragma push_macro("far")
#undef far
#pragma push_macro("interface")
#undef interface
#pragma push_macro("max")
#undef max
#pragma push_macro("min")
#undef min
#pragma push_macro("near")
#undef near
#pragma push_macro("small")
#undef small
