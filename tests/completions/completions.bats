#!/usr/bin/env bats

load ../lib/common

share=$SETS_PREFIX/share

# Type a line and a tab into an interactive shell, and print what the line has become.
typed() {
	python3 - "$@" <<-'END'
		import os, pty, sys
		setup, line, *shell = sys.argv[1:]
		pid, terminal = pty.fork()
		if not pid:
		    os.execvpe(shell[0], shell, {**os.environ, "TERM": "dumb"})
		def until(mark):
		    shown = b""
		    while mark not in shown:
		        shown += os.read(terminal, 4096)
		os.write(terminal, f"{setup}; PS1=REA''DY\n".encode())
		until(b"READY")
		os.write(terminal, f"{line}\t>line\x01echo \n".encode())
		until(b"READY")
		os.write(terminal, b"echo FINI''SHED\n")
		until(b"FINISHED")
	END
	cat line
}

in_bash() { typed ". $share/bash-completion/completions/${1%% *}" "$1" bash --norc -i; }
in_zsh() {
	typed "fpath=($share/zsh/site-functions \$fpath); autoload compinit; compinit -u; bindkey -e" \
		"$1" zsh -fi
}
in_fish() {
	fish --no-config -c "set fish_complete_path $share/fish/vendor_completions.d; complete -C '$1'" |
		sed "s/\t.*//; s/^/${1% *} /"
}

completes() {
	touch some-file
	same "$($1 'sls --human')" 'sls --human-readable'
	same "$($1 'sls --sort=ve')" 'sls --sort=version'
	same "$($1 'sgrep --ordere')" 'sgrep --ordered'
	same "$($1 'sets sto')" 'sets stop'
	same "$($1 'sets cp --no-c')" 'sets cp --no-clobber'
	same "$($1 'scat -n some-')" 'scat -n some-file'
}

@test "bash completes options, values, subcommands and files" { completes in_bash; }
@test "so does zsh" { need zsh && completes in_zsh; }
@test "so does fish" { need fish && completes in_fish; }

@test "the long options offered are those that each tool takes" {
	for tool in sgrep scat sls 'sets cp'; do
		read -ra words <<<"$tool"
		# An empty name is the start of every option, and getopt_long() lists them.
		taken=$("${words[@]}" --=x 2>&1 | grep -o "'--[a-z-]\+'" | tr -d "'" | sort -u)
		contains "$taken" --ordered
		offered=$("$share/libsets/complete" "${words[@]}" -- | sed 's/=\?\t.*//' | sort -u)
		# GNU grep's aliases and relics are taken, but not advertised.
		same "$offered" "$(grep -vxE -- '--(binary|colour|fixed-regexp|silent|unix-byte-offsets)' <<<"$taken")"
	done
}
