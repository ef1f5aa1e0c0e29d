# SPDX-License-Identifier: GPL-2.0
#
# The variables are those of the kernel's selftests/lib.mk; the rules stand in for it.

TEST_PROGS := module.sh mount.sh
TEST_GEN_FILES := exact
TEST_FILES := lib.sh

CFLAGS += -O2 -Wall

all: $(TEST_GEN_FILES)

exact: exact.c exact_data.c exact_metadata.c exact.h
	$(CC) $(CFLAGS) -o $@ $(filter %.c,$^)

run_tests: all
	@failed=0; for test in $(TEST_PROGS); do \
		./$$test; status=$$?; [ $$status = 0 ] || [ $$status = 4 ] || failed=1; \
	done; exit $$failed

clean:
	$(RM) $(TEST_GEN_FILES)

.PHONY: all run_tests clean
