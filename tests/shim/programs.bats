# Real programs give the same output on a server's files as on a local copy.
# shellcheck disable=SC2016,SC2154

load ../lib/common
load ../lib/servers
load tree

setup_file() {
	serve_tree
	(cd "$www" && zip -q sub/pack.zip big.txt small.txt && tar -czf sub/pack.tgz sub/one.*)
	sqlite3 "$www/sub/data.db" "create table t(id integer primary key, v);
		insert into t select value, printf('%0400d', value) from generate_series(1, 15000)"
	touch -d '2021-02-03 04:05:06' "$www"/sub/{pack,data}.*
}

# alike SCRIPT: it runs once with the tree's whole name in $d, and once inside it, with $d as '.'.
alike() {
	local shell=${2:-bash} script="set -e; $1"
	export out=$PWD/out
	d=$www "$shell" -c "$script" | sed "s|$www|.|g" >expected
	[ -s expected ]
	rm -rf out
	d=$remote shim "$shell" -c "$script" >raw
	sed "s|$remote|.|g" raw | diff expected -
	rm -rf out
	d=. shim "$shell" -c "cd $remote; $script" >raw
	sed "s|$remote|.|g" raw | diff expected -
}

@test "cat, head, tail, wc, sort, dd, rev and sha256sum" {
	alike 'for f in $d/small.txt $d/big.txt; do
		cat $f | cksum; head -n2 $f; tail -n2 $f; tail -c+5 <$f | cksum; wc $f; wc -c <$f
		LC_ALL=C sort -r $f | cksum; dd if=$f bs=3 skip=2 count=3 status=none; sha256sum $f
		cmp $f /dev/stdin <$f
	done; rev $d/big.txt | tail -n1'
}

@test "awk, sed, grep -r, ripgrep and less" {
	need rg less
	alike 'awk "END { print NR }" $d/big.txt $d/small.txt; sed -n "\$p" $d/big.txt
		grep -rn -e elm -e ^69999 $d | sort; rg -n -e elm -e ^69999 $d | sort
		less $d/big.txt | cksum'
}

@test "ls -lR, find, du and stat" {
	alike 'ls -lR --full-time $d | awk "/^-/ { print \$5, \$6, \$7, \$9 } /:\$/"; ls -a $d/sub
		find $d -type f -printf "%p %s %T@\n" -o -print | sort; find $d -size 5c; find $d -empty | sort
		du -ab $d | grep txt | sort; stat -c %s $d/sub/deep/*'
}

@test "cp -r, diff -r, tar and rsync" {
	need rsync
	alike 'mkdir $out; cp -r $d $out/cp; diff -r $d $out/cp; rsync -a $d/ $out/rsync
		tar -C $d -cf - . | tar -C $out -xf - --one-top-level=tar
		for copy in cp rsync tar; do diff -r $www $out/$copy && echo $copy; done'
}

@test "unzip, tar x and sqlite3" {
	alike 'unzip -l $d/sub/pack.zip; unzip -p $d/sub/pack.zip big.txt | cksum; tar -xzOf $d/sub/pack.tgz
		sqlite3 $d/sub/data.db "select substr(v, -6) from t where id = 9876; select sum(id) from t"
		sqlite3 $d/sub/data.db "pragma mmap_size = 100000000; pragma integrity_check"'
}

@test "make and gcc" {
	alike 'make -s -C $d/sub; gcc -o $out $d/sub/one.c; $out; cd $d/sub; gcc -E -P one.c'
}

@test "python and perl" {
	cat >walk.py <<-'END'
		import glob, mmap, os, pathlib, shutil, subprocess, sys
		top = sys.argv[1]
		for dir, _, files in sorted(os.walk(top)):
		    print(dir, sorted((name, os.path.getsize(f"{dir}/{name}")) for name in files))
		print(sorted(glob.glob(f"{top}/**/*.[ch]", recursive=True)))
		print(pathlib.Path(top, "small.txt").read_text())
		with open(f"{top}/big.txt", "rb") as big:
		    print(mmap.mmap(big.fileno(), 0, prot=mmap.PROT_READ)[-20:])
		    print(subprocess.check_output(["sed", "2q"], stdin=big, cwd=f"{top}/sub"))
		print(os.path.getsize(shutil.copy(f"{top}/big.txt", os.environ["out"])))
	END
	alike "python3 -S $PWD/walk.py \$d"'
		perl -MFile::Find -e "find { wanted => sub { print qq{\$_ @{[-s]}\n} if -f } }, @ARGV" $d | sort
		perl -ne "print if eof" $d/big.txt $d/small.txt'
}

shell_script='cd $d/sub; echo *; echo ../*.txt d*/*; cd deep; ls ..; pwd -P; cd ../..; /bin/pwd
	read -r line <small.txt; echo $line; [ -d sub -a -r big.txt -a ! -e none ]; echo "$(<small.txt)"
	{ read a; head -n1; tail -n1; } <big.txt; exec 9<big.txt; read a <&9; read b <&9; echo $a $b'

@test "bash, with cd, wildcards and redirection" { alike "$shell_script"; }

@test "zsh, with cd, wildcards and redirection" {
	need zsh
	alike "$shell_script; echo **/*(.L5)" zsh
}

@test "links, hard links and modes in an archive" {
	mkdir -p t/dir && echo text >t/dir/file && ln t/dir/file t/hard && ln -s dir/file t/soft
	ln -s dir t/door && ln -s nowhere t/dangling && chmod 640 t/hard && tar -cf t.tar t
	script='find . -printf "%p %y %m %l\n" | sort; find -L . -type f | sort; cat soft door/file
		[ hard -ef dir/file -a soft -ef hard -a -L dangling -a ! -e dangling ] && echo one file
		realpath --relative-to=. door/file; cd door; basename "$(pwd -P)"
		dd if=../soft iflag=nofollow 2>&1 || true'
	same "$(shim bash -c "cd t.tar/t && $script")" "$(cd t && bash -c "$script")"
	shim cp -a t.tar/t copy
	diff -r --no-dereference t copy
	[ copy/hard -ef copy/dir/file ]
}

@test "programs and scripts that are ours can be run" {
	mkdir bin && cp /bin/echo bin/say && printf '#!/bin/sh -e\necho "$0" "$@"\n' >bin/script
	chmod +x bin/script && echo data >bin/data && tar -cf bin.tar bin
	same "$(shim sh -c 'bin.tar/bin/say a; bin.tar/bin/script b')" $'a\nbin.tar/bin/script b'
	same "$(PATH=/sets/file$PWD/bin.tar/bin:$PATH shim env say c)" c
	same "$(sets run bin.tar/bin/say d)" d
	run -126 shim env bin.tar/bin/data
}
