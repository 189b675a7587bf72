# Completion of sgrep, scat, sls and sets in bash.

_sets_complete() {
	local words line=${COMP_LINE:0:COMP_POINT} word
	read -ra words <<<"$line"
	[[ $line != *[[:space:]] ]] || words+=('')
	words[0]=${words[0]/#\~/$HOME}

	# bash replaces only $2, which starts after any = in the word.
	local kept=$((${#words[-1]} - ${#2}))
	COMPREPLY=()
	while IFS=$'\t' read -r word _; do
		COMPREPLY+=("${word:kept}")
	done < <("${BASH_SOURCE[0]%/*}/../../libsets/complete" "${words[@]}")
	[[ ${COMPREPLY[0]:-} != *= ]] || compopt -o nospace
}

complete -o bashdefault -o default -F _sets_complete sgrep scat sls sets
