#!/usr/bin/env bats
# Archives as directories, through the tools and the shim.
# shellcheck disable=SC2154 # run sets $stderr, and the servers $url and $server_log

load ../lib/common
load ../lib/servers

# odd_tar FILE NAME[=TARGET]...: files that hold "elm NAME", and symbolic links.
odd_tar() {
	python3 - "$@" <<-'EOF'
		import io, sys, tarfile
		with tarfile.open(sys.argv[1], "w") as tar:
		    for word in sys.argv[2:]:
		        name, _, target = word.partition("=")
		        info, data = tarfile.TarInfo(name), f"elm {name}\n".encode(errors="surrogateescape")
		        if target:
		            info.type, info.linkname = tarfile.SYMTYPE, target
		        else:
		            info.size = len(data)
		        tar.addfile(info, io.BytesIO(data))
	EOF
}

@test "a .gz inside a .tar.gz is searched, and its printed name opens" {
	mkdir old
	echo elm | gzip >old/a.log.gz
	tar czf x.tar.gz old
	same "$(sgrep -H elm x.tar.gz)" x.tar.gz/old/a.log.gz:elm
	same "$(sgrep elm x.tar.gz/old/a.log.gz)" elm
	scat x.tar.gz/old/a.log.gz | cmp - old/a.log.gz
	same "$(scat x.tar.gz/old/a.log.gz/a.log)" elm
}

@test "every format nests in every other" {
	need zip 7z cpio ar genisoimage xz
	echo elm >leaf
	zip -q a.zip leaf
	tar cJf b.txz a.zip
	7z a c.7z b.txz >/dev/null
	echo c.7z | cpio -o --quiet -H newc >d.cpio
	ar rc e.a d.cpio
	genisoimage -quiet -R -o f.iso e.a
	zip -q g.zip f.iso
	name=g.zip/f.iso/e.a/d.cpio/c.7z/b.txz/a.zip/leaf
	same "$(sgrep -l elm g.zip)" "$name"
	same "$(scat "$name")" elm
	same "$(shim cat "$name")" elm
	same "$(scat --decompress < <(cat g.zip))" elm
}

@test "nesting is read up to the limit, and refused past it" {
	echo elm >./0
	name=0
	for i in {1..17}; do
		tar cf "$i" $((i - 1))
		name=$i/$name
	done
	same "$(sgrep -l elm 16)" "${name#17/}"
	same "$(scat "${name#17/}")" elm
	run -2 sgrep elm 17
	contains "$output" 'limit of 16'
	run -1 scat "$name"
	contains "$output" 'more than 16'
}

@test "wildcards work inside an archive that is named" {
	need zip
	mkdir -p src/deep
	echo elm | tee src/a.c src/deep/b.c >src/c.h
	zip -qr one.zip src
	same "$(sgrep -l elm '*.zip/**/*.c' | sort)" $'one.zip/src/a.c\none.zip/src/deep/b.c'
}

@test "odd names stay inside, and each printed name opens its own member" {
	odd_tar x.tar /etc/passwd ../up a/../../b ./c//d .Vault/v .Compress/z .MaxTime=x/t job job/1 \
		'sql:(x)' '*' $'e\xcc\x81' $'\xff'
	sgrep -aH elm x.tar >found
	same "$(wc -l <found)" 12
	while IFS= read -r line; do
		same "$(scat "${line%%:elm *}" | grep -aFx "elm ${line#*:elm }")" "elm ${line#*:elm }"
	done < <(LC_ALL=C grep -av 'sql:' found)
	same "$(scat x.tar/etc/passwd)" 'elm /etc/passwd'
	same "$(scat x.tar/%2E./up)" 'elm ../up'
	same "$(scat $'x.tar/e\xcc\x81')" $'elm e\xcc\x81'
}

@test "links resolve inside the archive, or fail" {
	echo private >secret
	odd_tar x.tar d/real in=d/real dir=d up=../secret "abs=$PWD/secret" loop=loop
	same "$(scat x.tar/in x.tar/dir/real)" $'elm d/real\nelm d/real'
	same "$(shim readlink x.tar/up)" ../secret
	for link in up abs loop; do
		run -1 --separate-stderr scat "x.tar/$link"
		same "$output" ''
		run -1 --separate-stderr shim cat "x.tar/$link"
		same "$output" ''
	done
}

@test "of two members with one name the later opens, and both are searched" {
	echo 'elm old' >f
	tar cf x.tar f
	echo 'elm new' >f
	tar rf x.tar f
	same "$(scat x.tar/f)" 'elm new'
	same "$(sls x.tar/)" f
	same "$(sgrep -H elm x.tar)" $'x.tar/f:elm old\nx.tar/f:elm new'
}

@test "zip names from Windows are decoded" {
	python3 - <<-'EOF'
		import zipfile, zlib, struct
		with zipfile.ZipFile("x.zip", "w") as z:
		    for name, extra in ("cafX", b""), ("dir\\file", b""), ("old", b"new\xc3\xa9"):
		        info = zipfile.ZipInfo(name)
		        info.create_system = 0
		        if extra:
		            info.extra = struct.pack("<HHBI", 0x7075, 5 + len(extra), 1, zlib.crc32(b"old")) + extra
		        z.writestr(info, "elm\n")
		data = open("x.zip", "rb").read().replace(b"cafX", b"caf\x82")
		open("x.zip", "wb").write(data)
	EOF
	same "$(sgrep -l elm x.zip | sort)" $'x.zip/café\nx.zip/dir/file\nx.zip/newé'
}

@test "an encrypted member is an error, and the others are still searched" {
	need zip 7z
	echo elm | tee open >shut
	zip -q -P word x.zip shut
	zip -q x.zip open
	run -2 --separate-stderr sgrep -H elm x.zip
	same "$output" x.zip/open:elm
	contains "$stderr" 'x.zip/shut: encrypted'
	7z a -pword -mhe x.7z shut >/dev/null
	run -2 sgrep elm x.7z
	contains "$output" 'x.7z: encrypted'
}

@test "past a damaged tar header the other members are read, as by tar" {
	echo elm | tee a b >c
	tar cf x.tar a b c
	printf XX | dd of=x.tar bs=1 seek=1030 conv=notrunc status=none
	run -2 --separate-stderr sgrep -l elm x.tar
	same "$output" $'x.tar/a\nx.tar/c'
	contains "$stderr" 'x.tar: damaged'
	same "$(scat x.tar/c)" elm
	run -2 sls x.tar/
}

@test "empty archives are empty directories" {
	tar cf e.tar -T /dev/null
	gzip -k e.tar
	python3 -c 'import zipfile; zipfile.ZipFile("e.zip", "w").close()'
	for file in e.tar e.tar.gz e.zip; do
		run -0 sls "$file/"
		same "$output" ''
	done
}

@test "unmodified programs see the tree, with its modes, times and links, and cannot change it" {
	mkdir -p tree/d
	seq 300000 >tree/d/big
	echo hi >tree/run
	chmod 751 tree/run
	ln tree/run tree/same
	ln -s d/big tree/link
	touch -d @1500000000 tree/run
	tar czf x.tgz tree
	shim diff -r x.tgz/tree tree
	shim cp -a x.tgz/tree copy
	same "$(stat -c '%a %Y %h' copy/run)" '751 1500000000 2'
	same "$(readlink copy/link)" d/big
	run ! shim touch x.tgz/tree/new
	contains "$output" 'Read-only file system'
}

@test "a replaced archive shows its new members at once" {
	echo old >f
	tar czf x.tgz f
	same "$(shim cat x.tgz/f)" old
	echo new >f
	tar czf x.tgz f
	same "$(shim cat x.tgz/f)" new
}

@test "one member of a remote zip costs its own bytes and the directory" {
	need zip nginx
	mkdir www parts
	head -c 20M /dev/urandom | split -d -a3 -b 50K - parts/
	zip -qj0 www/x.zip parts/*
	start_nginx www
	scat "$url/x.zip/300" | cmp - parts/300
	sets stop
	sent=$(awk '{ sum += $5 } END { print sum }' "$server_log")
	echo "$sent bytes" && cat "$server_log"
	[ "$sent" -lt 1500000 ]
}
