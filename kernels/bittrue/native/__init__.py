"""The native backend: vector code generated through llvmlite for this CPU."""
