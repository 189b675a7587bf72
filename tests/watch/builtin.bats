#!/usr/bin/env bats
# The watch's own life, the spellings of a path, and the built-in watchdogs.
# shellcheck disable=SC2016,SC2154

load ../lib/common
load watch

@test "a watch holds however the path is spelt" {
	mkdir -p d/sub other && echo secret >d/sub/f && echo open >other/f
	ln -s d/sub dir-link && ln -s ../d/sub/f other/link && ln -s link other/again
	watch --deny read d
	for path in d/sub/f "$PWD/d//sub/./f" other/../d/sub/f dir-link/f dir-link/../sub/f \
		other/link other/again "/sets/file$PWD/d/sub/f" /proc/self/cwd/d/sub/f; do
		run -1 shim cat "$path"
		contains "$output" 'Permission denied'
		run -2 shim sed -n p "$path"
	done
	run -1 shim env -C d/sub cat f
	run -2 shim grep -r secret d
	same "$(shim cat other/f)" open
	same "$(cat d/sub/f)" secret
	shim python3 -S -c '
import os
def denied(*args, **more):
    try: os.close(os.open(*args, 0, **more))
    except PermissionError: return True
for place in "other", "d/sub", "other":
    fd = os.open(place, 0)
    assert bool(denied("f", dir_fd=fd)) == (place != "other")
    os.close(fd)
os.chdir("other"); assert not denied("f")
os.chdir("../d/sub"); assert denied("f")
os.chdir("../.."); assert not denied("other/f")
os.rename("other", "d/other"); os.symlink("d/other", "other"); assert denied("other/f")'
}

@test "a wildcard covers what bash's would, and what is made later" {
	watch --deny read 'new/**/*.{c,h}'
	mkdir -p new/a/b new/.hid && touch new/{,a/b/,.hid/}x.{c,h,o}
	for path in new/x.c new/a/b/x.h; do run -1 shim cat "$path"; done
	shim cat new/x.o new/a/b/x.o new/.hid/x.c
}

@test "a program that is running sees a new watch, and its end" {
	echo text >f && mkfifo ask
	shim bash -c 'while read -r; do read -r <f && echo yes || echo no; done' <ask >seen 2>/dev/null 3>&- &
	exec 4<>ask
	look() { echo >&4 && eventually awk -v n="$1" 'END { exit NR != n }' seen; }
	look 1
	watch --deny open f 4>&-
	look 2
	unwatch
	look 3
	exec 4>&-
	same "$(xargs <seen)" 'yes no yes'
}

@test "--list has a line for each; sets stop ends none; a killed one leaves nothing" {
	same "$(sets watch --list)" ''
	echo text >f
	watch --deny read f
	first=$watcher
	watch_with open $'new\nline' <<<'def rule(r): pass'
	same "$(sets watch --list | wc -l)" 2
	same "$(sets watch --list | head -1)" "$first"$'\t'"$(pwd -P)/f"$'\t--deny read'
	sets stop
	run -1 shim cat f
	handler=$(pgrep -P "$watcher")
	kill -9 "$first" "$watcher"
	eventually gone "$first" && eventually gone "$watcher" && eventually gone "$handler"
	same "$(shim cat f)" text
	same "$(sets watch --list)" ''
}

@test "misuse is named" {
	refused() { run -1 sets watch "${@:2}" && contains "$output" "$1"; }
	refused 'a PATH is needed'
	refused 'a handler, or an option' f
	refused 'quote a wildcard' --deny read a b
	refused "unknown operation 'wrote'" --deny read,wrote f
	refused 'not a duration' --timeout soon --deny read f
	refused 'only local paths' --deny read https://localhost/f
	refused 'nowhere: No such file' --filter nowhere f
	refused 'nowhere: No such file' f -- nowhere
	refused 'no/log: No such file' --log no/log f
	refused 'exited with status 1 before its greeting' f -- false
	refused 'first line must be like' f -- echo hello
	refused 'speaks version 2' f -- echo '{"version": 2, "ops": []}'
	refused "unknown operation, 'peek'" f -- echo '{"version": 1, "ops": ["peek"]}'
}

@test "--deny write refuses every change" {
	mkdir -p top/d/empty && echo text >top/d/f && echo other >g
	before=$(find top -printf '%p %m %s %T@ %n\n')
	watch --deny write top/d
	for change in 'echo >top/d/f' 'echo >>top/d/f' ': <>top/d/f' 'echo >top/d/new' 'rm top/d/f' \
		'sed -i s/t/T/ top/d/f' 'mv g top/d/f' 'mv top/d/f h' 'mv top away' 'rmdir top/d/empty' \
		'mkdir top/d/m' 'ln -s f top/d/l' 'ln top/d/f h' 'ln g top/d/g' 'chmod 0 top/d/f' \
		'touch top/d/f' 'mkfifo top/d/p' 'truncate -s0 top/d/f' 'mktemp -p top/d' 'cp g top/d' \
		'tee top/d/f <g' 'perl -e "truncate q(top/d/f), 0 or die \$!"' \
		'perl -e "open F, q(top/d/f); chmod 0, *F or die \$!"'; do
		run ! shim bash -c "$change"
		contains "$change: $output" 'Permission denied'
	done
	same "$(find top -printf '%p %m %s %T@ %n\n')" "$before"
	same "$(shim cat top/d/f)" text
	shim bash -c 'echo fine >top/g && rm top/g'
}

@test "--log is a trail of JSON, whatever the names" {
	mkdir d
	watch --log log d
	name='d/$(x) -rf "a".txt'
	shim tee "$name" <<<text
	shim cat "$name"
	eventually awk 'END { exit NR != 4 }' log
	shim mv "$name" d/$'\xff\n'
	run -1 shim cat d/gone
	shim ls d
	shim unlink d/$'\xff\n'
	same "$(fields log op command access errno changed)" "open tee write
close tee write True
open cat read
close cat read False
rename mv
open cat read ENOENT
readdir ls
unlink unlink"
	same "$(fields log path | head -1)" "$name"
	same "$(fields log path_base64 | tail -1)" "$(printf '%s/d/\xff\n' "$(pwd -P)" | base64 -w0)"
}

@test "--log-ops follows reads and writes, and a database works meanwhile" {
	need sqlite3
	watch --log log --log-ops read,write,truncate db
	same "$(shim sqlite3 db 'create table t(x); insert into t values (7); vacuum; select x from t')" 7
	same "$(sqlite3 db 'pragma integrity_check')" ok
	contains "$(fields log op offset length)" 'write 4096 4096'
}

@test "--filter: readers, and the tools, see what the command makes" {
	mkdir d && seq 100000 >d/f
	watch --filter "sed 's/^/line /'" d
	sed 's/^/line /' d/f >expected
	shim cmp d/f expected
	shim cp d/f copy && cmp copy expected
	shim tar cf - d | tar xOf - | cmp - expected
	same "$(shim stat -c%s d/f)" "$(stat -c%s expected)"
	same "$(shim tail -n1 d/f)" 'line 100000'
	scat d/f | cmp - expected
	same "$(sgrep -rc '^line' d)" d/f:100000
	contains "$(sls -l d/f)" " $(stat -c%s expected) "
	run -1 shim bash -c ': <>d/f'
	shim tee d/f <<<new
	same "$(cat d/f) $(shim cat d/f)" 'new line new'
}

@test "a filter that fails gives EIO, never half of its output" {
	echo text >f
	watch --filter "sh -c 'echo half; exit 3'" f
	run -1 shim cat f
	same "$output" 'cat: f: Input/output error'
	contains "$(said)" 'the filter sh: exited with status 3'
}

@test "--on-change runs once for each save, with the name as one argument" {
	mkdir d && echo a >d/w.txt
	name='d/$(x) -rf "a".txt'
	watch --on-change "sh -c 'echo \"\$# \$1\" >>ran' -" 'd/*.txt'
	shim sed -i s/a/b/ d/w.txt
	shim sed -i s/b/c/ d/w.txt
	shim bash -c 'cat d/w.txt; : >>d/w.txt; { echo 1; /bin/echo 2; echo 3; } >"$1"; echo 4 >>"$1"' - "$name"
	unwatch
	same "$(sed "s|$(pwd -P)/||" ran)" "1 d/w.txt
1 d/w.txt
1 $name
1 $name"
}

@test "--on-change in a tree leaves out an editor's temporary file" {
	mkdir d && echo a >d/w.txt
	# The command waits for sed, so that it cannot matter how soon the temporary file is renamed.
	watch --on-change "sh -c 'basename \"\$1\" >>ran; flock gate true' -" d
	exec 4>gate && flock 4
	shim bash -c 'echo a >d/first'
	eventually grep -qs first ran
	shim sed -i s/a/b/ d/w.txt
	exec 4>&-
	# A file that is made again within 0.2 s counts once. On a busy machine it may take longer.
	slow=$(shim python3 -S -c 'import os, time
start = time.monotonic()
open("d/swap", "w").close(); os.unlink("d/swap")
print("yes" if time.monotonic() - start > 0.1 else "")
open("d/swap", "w").close()')
	unwatch
	[ -z "$slow" ] || same "$(uniq ran | xargs)" 'first w.txt swap'
	[ -n "$slow" ] || same "$(xargs <ran)" 'first w.txt swap'
}

@test "--versions keeps a copy before each overwrite or removal" {
	mkdir -p d/sub && echo 1 >d/sub/f
	watch --versions kept/here d
	shim bash -c 'echo 2 >d/sub/f; sed -i s/2/3/ d/sub/f; cat d/sub/f; echo 4 >>d/sub/f; rm d/sub/f'
	same "$(cat kept/here/sub/f.* | xargs)" '1 2 3 4'
	same "$(find kept -type f | wc -l)" 3

	echo 5 >d/g && rm -r kept && touch kept
	run -1 shim rm d/g
	same "$(cat d/g)" 5
	contains "$(said)" 'cannot keep a version'
}

@test "the tools obey watches, and work as before on all else" {
	mkdir -p d/closed && echo text | tee d/a d/secret d/closed/b >/dev/null && gzip -k d/a
	watch --deny read d/secret
	watch --deny readdir d/closed
	run -1 scat d/secret
	contains "$output" 'Permission denied'
	run -2 --separate-stderr sgrep -rl --exclude='*.gz' text d
	same "$output" d/a
	run -2 sls d/closed
	same "$(scat 'd/[a]' d/a.gz/a)" $'text\ntext'
}
