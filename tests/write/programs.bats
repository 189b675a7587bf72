#!/usr/bin/env bats
# Real programs save as they do in a plain directory. See suite.bash.
# shellcheck disable=SC2016,SC2154 # the code is expanded where it runs; suite.bash sets the names

load place

sources() {
	mkdir -p src/a/b src/empty
	seq 1000 >src/a/numbers
	seq 300000 >src/a/b/more
	: >'src/no thing'
	printf '#!/bin/sh\necho ran\n' >src/run
	! has modes || chmod 750 src/run src/a
	! has modes || chmod 444 src/a/numbers
	! has links || ln src/a/b/more src/twin
	! has symlinks || { ln -s a/numbers src/near && ln -s ../../run src/a/b/far; }
	find src -exec touch -h -d '2001-02-03 04:05:06' {} +
}

@test "the shell's redirections" {
	alike 'echo one >f; echo two >>f; cat f; /bin/echo three >g; : >empty; >>made
		{ echo a; /bin/echo b; echo c; } >h; cat h; echo short >f
		exec 3<>h; read -r line <&3; echo B >&3; exec 3>&-; cat h
		set -C; echo no 2>/dev/null >f || echo refused; set +C; wc -c f empty made
		sh -c "echo dash >d; echo more >>d; exec >e; echo last"; cat d e
		(echo to stdout >/dev/stdout) >s; seq 3 | tee t u >/dev/null; cat s t u'
}

@test "a file that cannot be made fails as it does on a disk" {
	alike 'mkdir d; echo x >f
		for name in missing/f f/g d; do { echo x >"$name"; } 2>&1 | sed "s/.*: //" || true; done
		mkdir f 2>&1 || true; rmdir f 2>&1 || true; rm nothing 2>&1 || true'
}

@test "cp, mv, install, touch, truncate, dd and rm" {
	sources
	alike 'cp -r "$outside/src" c; cp c/a/b/more m; cp c/run m2; cp m m2; mv m c/a/; mv c/a c/z
		echo old >o; mv -n m2 o; cat o; mv -f m2 o; install -m 700 o i; touch t
		truncate -s 5000 i; truncate -s 100000 t; rm -rf c/z/b
		printf XYZ | dd of=o bs=1 seek=70000 conv=notrunc status=none
		cp "$outside/src/run" "$outside/moved"; mv "$outside/moved" .; cp o "$outside/o"; cksum <"$outside/o"'
}

@test "sed -i, sort -o and perl -i" {
	alike 'seq 2000 >f; sed -i s/1/one/ f; sed -i.bak 5d f; sort -o f f; perl -pi -e s/2/two/ f
		sort -r -T . -S 16k -o g f; head -n3 f g'
}

@test "vim" {
	need vim
	alike 'seq 5 >f
		for copy in yes no; do
			vim -Nu NONE -i NONE -es -c "set backupcopy=$copy backupskip= writebackup swapfile" \
				-c "%s/$/ $copy/" -c w -c "normal! ox" -c "w new-$copy" -c wq f </dev/null
		done; cat f'
}

@test "tar x" {
	sources
	tar cf src.tar src
	alike 'tar xf "$outside/src.tar"; tar xf "$outside/src.tar"; tar cf again.tar src; tar tf again.tar | sort; rm again.tar'
	! has times modes || inside 'tar df "$outside/src.tar"'
}

@test "rsync" {
	need rsync
	sources
	options=-rH
	! has symlinks || options+=l
	! has modes times || options+=pt
	alike "rsync $options"' "$outside/src/" r; echo extra >r/extra; echo changed >>r/a/b/more
		rsync '"$options"' --delete --no-whole-file "$outside/src/" r
		echo again >>r/run; rsync '"$options"' --inplace --no-whole-file "$outside/src/" r'
	! has modes times || same "$(inside "rsync -i $options"' "$outside/src/" r')" ''
}

@test "gcc, ar and make" {
	need gcc make ar
	cat >Makefile <<-'EOF'
		prog: main.o libf.a; gcc -o $@ $^
		libf.a: f.o; ar rcsD $@ $^
	EOF
	alike 'echo "int f(void) { return 7; }" >f.c; echo "int f(void); int main(void) { return f(); }" >main.c
		cp "$outside/Makefile" .; make CC=gcc; cp prog "$outside/prog"; chmod +x "$outside/prog"
		"$outside/prog" || echo $?'
}

@test "git commit, gc and fsck" {
	need git
	sources
	inside 'git init -q -b main .; cp -r "$outside/src" .; git add .; git commit -qm one
		git checkout -qb side; echo more >>src/run; git commit -qam two; git checkout -q main
		git merge -q side; git gc -q; git fsck --strict; echo last >last; git add last; git commit -qm three'
	sets stop
	same "$(inside 'git fsck --strict 2>&1; git status --short; git log --format=%s; git show HEAD:src/run')" \
		$'three\ntwo\none\n#!/bin/sh\necho ran\nmore'
}

count_in_two_processes() {
	need sqlite3
	{
		echo '.timeout 100000'
		for _ in $(seq 15); do echo 'update t set n = n + 1; insert into log values (randomblob(3000));'; done
	} >count.sql
	inside 'sqlite3 db "pragma journal_mode = '"$1"'; create table t(n); insert into t values (0); create table log(b)"
		sqlite3 -bail db <"$outside/count.sql" & sqlite3 -bail db <"$outside/count.sql"; wait $!'
	sets stop
	same "$(inside 'sqlite3 db "select n from t; select count(*) from log; vacuum; pragma integrity_check"')" $'30\n30\nok'
}

@test "sqlite3 with a rollback journal, in two processes" { count_in_two_processes delete; }

@test "sqlite3 with a write-ahead log, in two processes" { count_in_two_processes wal; }

@test "concurrent appenders lose nothing" {
	inside 'for w in a b; do (for i in $(seq 25); do echo "$w $i" >>log; done) & done
		for w in c d; do (for i in $(seq 25); do echo "$w $i"; done >>log) & done; wait'
	same "$(stored log | sort)" "$(printf '%s\n' {a,b,c,d}\ {1..25} | sort)"
}

@test "flock makes writers take turns" {
	need flock
	inside 'echo 0 >n; for w in 1 2 3; do
			(for i in 1 2 3 4 5; do flock lock sh -c "read n <n; echo \$((n + 1)) >n"; done) &
		done; wait'
	same "$(stored n)" 15
}

@test "the tools see a file that is still being written" {
	start_inside 'exec 3>f; echo early >&3; touch "$outside/ready"; exec sleep 100'
	eventually test -e ready
	same "$(inside 'ls; stat -c %s f; cat f')" $'f\n6\nearly'
	same "$(scat "$view/f"), $(sgrep -c early "$view/*")" "early, $view/f:1"
	contains "$(sets status)" "writing: $view/f"
}
