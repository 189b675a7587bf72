#!/usr/bin/env bats
# Handlers that speak JSON lines, and their faults.
# shellcheck disable=SC2016,SC2154

load ../lib/common
load watch

example() { sed -n "/^\`\`\`$1\$/,/^\`\`\`\$/{/^\`\`\`/!p}" "$BATS_TEST_DIRNAME/../../docs/watch.md"; }

@test "the examples in the docs work" {
	example python >clock.py && example sh >guard.sh && echo text >f
	watch now -- python3 clock.py
	contains "$(shim cat now)" "$(date +%Y)"
	watch f -- sh guard.sh
	run -1 shim rm f
	contains "$output" 'Operation not permitted'
}

@test "each operation is put to the handler, and what it allows happens" {
	mkdir d
	watch_with open,read,write,lseek,close,stat,readdir,truncate,rename,unlink,change d <<<'def rule(r): return ALLOW'
	shim perl -e 'sysopen F, "d/f", 66; syswrite F, "hello"; sysseek F, 1, 0; sysread F, $_, 3; print;
		truncate F, 4; close F; mkdir "d/e"; rename "d/f", "d/g"; print -s "d/g"; opendir D, "d";
		rmdir "d/e"; print " $$"' >out
	same "$(cat d/g)" hell
	read -r got pid <out || true
	same "$got" ell4
	same "$(fields asked pid command | sort -u)" "$pid perl"
	same "$(fields asked op path to call data offset length | grep -v -e '^stat d/f' -e '^lseek d/f 0')" \
		"open d/f 0 0
write d/f hello 0 5
lseek d/f 1 0
read d/f 1 3
truncate d/f 0 4
close d/f 0 0
change d/e mkdir 0 0
rename d/f d/g 0 0
stat d/g 0 0
readdir d 0 0
unlink d/e 0 0"
}

@test "a handler supplies files and directories that are not on disk" {
	watch_with open,stat,readdir v <<'END'
tree = {"v": ["a", {"name": "sub", "type": "directory"}], "v/sub": [{"name_base64": "/w=="}],
        "v/a": "first\n", "v/sub/\ufffd": "second\n"}
def rule(r):
    node = tree.get(os.path.relpath(r["path"]))
    if isinstance(node, list):
        return {"verdict": "answer", "type": "directory", "entries": node}
    if node is None or r["op"] == "readdir":
        return {"verdict": "deny", "errno": "ENOTDIR" if node else "ENOENT"}
    return {"verdict": "answer", "size": len(node), "data": node}
END
	same "$(shim ls v 2>&1)" $'a\nsub'
	same "$(shim ls -l v/a 2>&1 | cut -d' ' -f1,5)" '-rw-r--r-- 6'
	same "$(shim bash -c 'cat v/a v/*/*')" $'first\nsecond'
	same "$(shim find v -type f -size -2 | wc -l)" 2
	same "$(shim grep -rh . v)" $'first\nsecond'
	same "$(sgrep -rh . v | sort)" $'first\nsecond'
	same "$(sls v)" $'a\nsub'
	same "$(scat 'v/s*/*')" second
	shim cp -r v copy
	same "$(cat copy/sub/$'\xff')" second
	run -1 shim cat v/missing
	run -1 shim tee v/a <<<new
	[ ! -e v ]
}

@test "stdio, mmap, copying and inheriting cannot slip past a subscription to read" {
	seq 30000 | tr 0-9 a-j >f
	tr a-j A-J <f >expected
	watch_with read f <<'END'
def rule(r):
    with open(r["path"]) as file:
        return {"verdict": "answer", "data": file.read()[r["offset"]:][:r["length"]].upper()}
END
	for reader in 'cat f' 'sed "" f' 'cp f copy; cat copy' 'cat <f' 'cat /dev/stdin <f' 'scat f' \
		'{ head -c9; cat; } <f' 'tac f | tac' 'python3 -S -c "
import mmap, os
os.write(1, mmap.mmap(os.open(\"f\", 0), 0, prot=mmap.PROT_READ))"'; do
		shim bash -c "$reader" >got
		cmp got expected
	done
	run -1 shim bash -c 'env -u LD_PRELOAD cat <f'
	contains "$output" 'Bad file descriptor'
}

@test "nor past one to write" {
	echo text >f && echo bad >bad
	watch_with write f <<<'def rule(r): return {"verdict": "deny", "errno": "EDQUOT"} if "bad" in r["data"] else ALLOW'
	for writer in 'echo bad >>f' 'tee -a f <bad' 'cat bad >>f' 'sed "" bad >>f' 'dd if=bad of=f conv=notrunc'; do
		run ! shim bash -c "$writer"
		contains "$output" 'Disk quota exceeded'
	done
	run -1 shim python3 -S -c 'import mmap, os; mmap.mmap(os.open("f", os.O_RDWR), 0)[:3] = b"bad"'
	contains "$output" 'No such device'
	shim bash -c 'echo good >>f; exec 4<>f; read -r <&4; echo G >&4'
	same "$(cat f)" $'text\nG\nod'
}

@test "a standing verdict is not asked for again" {
	mkdir d && seq 1000 | tee d/open d/read d/deny >/dev/null
	watch_with open,read,close d <<'END'
def rule(r):
    name = os.path.basename(r["path"])
    if (name, r["op"]) == ("deny", "read"):
        return {"verdict": "deny", "standing": True}
    return {"verdict": "allow", "standing": name == r["op"]}
END
	shim dd if=d/open bs=9 | cmp - d/open
	shim bash -c '{ dd bs=9 count=3; dd bs=9; } <d/read' | cmp - d/read
	eventually grep -q close asked
	same "$(shim perl -e 'open F, "d/deny"; sysread F, $_, 1 or print $! + 0 for 1..3; close F')" 131313
	same "$(fields asked op path | xargs)" \
		'open d/open open d/read read d/read close d/read open d/deny read d/deny close d/deny'
}

@test "close comes once, at the last copy, and its denial is close's error" {
	watch_with close f <<<'def rule(r): return {"verdict": "deny", "errno": 28}'
	run -1 shim tee f <<<text
	contains "$output" 'No space left'
	rm asked
	shim bash -c 'exec 4>f 5>&4 4>&-; /bin/echo more >&5; [ ! -e asked ]; echo $? >early'
	eventually test -s asked
	same "$(cat early f) $(fields asked op)" $'0\nmore close'
}

@test "one slow request holds up no other, and its program can be interrupted" {
	mkdir d && echo text | tee d/slow d/quick
	watch_with open --timeout 5m d <<<'def rule(r): return ALLOW if "quick" in r["path"] else None'
	start env LD_PRELOAD="$SETS_SHIM" python3 -S -c '
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
open("d/slow")'
	eventually grep -qs slow asked
	same "$(shim cat d/quick)" text
	interrupted() { kill -INT "$started" 2>/dev/null; gone "$started"; }
	eventually interrupted
	contains "$(said)" KeyboardInterrupt
	run -124 timeout 0.3 env LD_PRELOAD="$SETS_SHIM" cat d/slow
}

faults() {
	mkdir d && echo text | tee d/{hang,junk,verdict,long,die,later}
	# Only the request that is never answered has a short time, so a slow handler changes nothing.
	watch_with read --timeout 500ms "$@" d/hang <<<'def rule(r): return None'
	watch_with read --timeout 1m "$@" 'd/[!h]*' <<'END'
def rule(r):
    if r["path"].endswith("die"):
        os._exit(7)
    return ALLOW if r["offset"] else {
        "junk": "Traceback", "verdict": {"verdict": "maybe"},
        "long": {"verdict": "answer", "data": "x" * (r["length"] + 1)},
    }.get(os.path.basename(r["path"]))
END
	set -- hang 'timed out after 0.5 s' junk 'not JSON: Traceback' verdict 'no verdict' \
		long 'more data than' die 'exited with status 7' later 'exited with status 7'
	while (($#)); do
		shim cat "d/$1" >>out 2>&1 || true
		eventually has_said "/d/$1: read by cat.*$2"
		shift 2
	done
}

@test "a handler that hangs, talks nonsense or dies gives EIO, and sets watch says why" {
	faults
	same "$(sed 's/.*: //' out | uniq -c | xargs)" '6 Input/output error'
}

@test "under --fail-open the operation goes ahead" {
	faults --fail-open
	same "$(uniq -c out | xargs)" '6 text'
}

@test "a handler's own operations are not watched, even under the shim" {
	echo text >f
	export LD_PRELOAD=$SETS_SHIM
	watch_with open,read,stat f <<<'def rule(r): return os.system("cat f >/dev/null") or open("f").read() and ALLOW'
	unset LD_PRELOAD
	same "$(shim cat f)" text
	same "$(fields asked command | sort -u)" cat
}

@test "a file that is open when its watch is killed gives an error, not an end" {
	seq 1000 >f
	watch_with read f <<<'def rule(r): return ALLOW'
	run -0 shim perl -e 'open F, "f"; sysread F, $_, 1; kill 9, shift; sysread F, $_, 1 or print $!' "$watcher"
	same "$output" 'Input/output error'
}

@test "watches stack" {
	echo text >f
	watch --log log --log-ops open,read f
	watch_with read f <<<'def rule(r): return {"verdict": "answer", "data": "other"[r["offset"]:]}'
	same "$(shim cat f)" other
	same "$(fields log op | xargs)" 'open read read'
}
