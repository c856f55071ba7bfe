#!/bin/sh
# Fills the man page on standard input from the program's own help. Usage: man.sh PROGRAM
set -eu

program=$1

# The rows under a title of the help, as "left<tab>right". Usage: rows TITLE [COMMAND...]
rows() {
	title=$1
	shift
	"$program" help "$@" | sed -n "/^$title:\$/,/^\$/ s/^  \\(.\\{24\\}[^ ]*\\) /\\1\\t/p" |
		sed 's/ *\t/\t/'
}

paragraphs() {
	sed 's/\\/\\e/g; s/-/\\-/g; s/^\(.*\)\t\(.*\)/.TP\n\\fB\1\\fR\n\\\&\2/'
}

commands() {
	rows Commands | while IFS= read -r row; do
		printf '%s\n' "$row" | paragraphs
		name=$(printf '%s\n' "$row" | sed 's/[^a-z ].*//')
		# shellcheck disable=SC2086 # a command may be two words
		flags=$(rows Flags $name)
		[ -z "$flags" ] || printf '.RS\n%s\n.RE\n' "$(printf '%s\n' "$flags" | paragraphs)"
	done
}

[ -n "$(rows Commands)" ] || { echo "man.sh: $program lists no commands" >&2 && exit 1; }
while IFS= read -r line; do
	case $line in
	@COMMANDS@) commands ;;
	@FLAGS@) rows 'Flags of every command' | paragraphs ;;
	*) printf '%s\n' "$line" ;;
	esac
done
