"""Vector arithmetic as LLVM IR: a builder, and operations of several instructions."""
