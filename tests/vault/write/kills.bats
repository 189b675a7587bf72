#!/usr/bin/env bats
# The daemon killed within a commit. tests/unit/vault.c interrupts every other change.

load place

@test "a patch of a big file is whole wherever the daemon is killed, in its ledger's writes too" {
	inside 'seq 60000 >f'
	kill_at_each_step 'echo patched | dd of=f bs=1 seek=300000 conv=notrunc status=none'
}
