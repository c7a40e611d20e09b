# A sandbox has no debug registers, so `watch` must step through the program.
set can-use-hw-watchpoints 0
