# The tests write Docker's forward rules with both kinds of iptables.
TEST_PACKAGES += iptables
