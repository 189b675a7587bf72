# Completion of sgrep, scat, sls and sets in fish. Each has a copy of this file under its own name.

set -g __sets_helper (status dirname)/../../libsets/complete

function __sets_complete
    set -l partial (commandline -ct)
    $__sets_helper (commandline -opc) "$partial"
end

set -l program (string replace .fish '' (status basename))
complete -c $program -a '(__sets_complete)'
complete -c $program -f -n 'count (__sets_complete) >/dev/null'
