# bash completion for walferry. It asks the program's own help, so it knows every command and flag.
# shellcheck shell=bash

# The left column of the help: a command with its arguments, or a flag with its value.
_walferry_rows() {
	"$1" help "${@:2}" 2>/dev/null | sed -n 's/^  \([^ ].\{23\}[^ ]*\).*/\1/p' | sed 's/ *$//'
}

_walferry() {
	local program=${1/#\~/$HOME} current=$2 previous=$3
	local names name command='' first='' word flags candidates

	names=$(_walferry_rows "$program" | sed -n 's/^\([a-z][a-z ]*[a-z]\).*/\1/p')
	for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
		name=${first:+$first }$word
		if [[ $word == help ]]; then
			continue
		elif [[ $'\n'$names$'\n' == *$'\n'"$name"$'\n'* ]]; then
			command=$name
			break
		elif [[ $'\n'$names == *$'\n'"$name "* ]]; then
			first=$word
		fi
	done
	# shellcheck disable=SC2086 # a command may be two words
	flags=$(_walferry_rows "$program" $command | grep '^-')

	COMPREPLY=()
	case $(grep -E -- "(^| )${previous//[^a-z-]/_}(, --[a-z-]+)? [A-Z]" <<<"$flags") in
	'') ;;
	*' FILE')
		compopt -o filenames 2>/dev/null
		mapfile -t COMPREPLY < <(compgen -f -- "$current")
		return 0
		;;
	*) return 0 ;;
	esac

	if [[ $current == -* || -n $command ]]; then
		candidates=$(grep -oE -- '--[a-z-]+' <<<"$flags")
	elif [[ -n $first ]]; then
		candidates=$(grep "^$first " <<<"$names" | cut -d' ' -f2)
	else
		candidates=$(cut -d' ' -f1 <<<"$names" | uniq)
	fi
	mapfile -t COMPREPLY < <(compgen -W "$candidates" -- "$current")
}

complete -F _walferry walferry
