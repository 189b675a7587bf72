# What the tests of groups share: the group $G, over the directories a, b and c.
# shellcheck shell=bash disable=SC2034 # for the tests

G=/sets/group/g

# configure HOME LINE...: the group's section in an instance's config file.
configure() { mkdir -p "$1" && printf '%s\n' '[group g]' "${@:2}" >"$1/config"; }

# configure_local HOME [LINE...]: a and b are at the site east, and c at west.
configure_local() {
	configure "$1" "store = east $PWD/a" "store = east $PWD/b" "store = west $PWD/c" "${@:2}"
}

# put NAME: standard input becomes that file of the group.
put() { cat >upload && sets cp upload "$G/$1"; }

# holders FILE [STORE...]: the stores that have a copy equal to a local file, as in "a c".
holders() {
	local stores=("${@:2}") sum store copy found=()
	[ $# -gt 1 ] || stores=(a b c)
	sum=$(cksum <"$1")
	while read -r copy; do
		for store in "${stores[@]}"; do
			[[ $copy != "$sum $store/"* ]] || found+=("$store")
		done
	done < <(find "${stores[@]}" -name '*.data' -exec cksum {} +)
	echo "${found[*]}"
}

held_by() { [ "$(holders "$1")" = "$2" ]; }

# Take stores away, as an unmounted disk goes; and bring them back.
unplug() { for store; do mv "$store" "$store.away"; done; }
plug() { for store; do mv "$store.away" "$store"; done; }
