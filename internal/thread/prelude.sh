# Runs in the shell of each command of a thread, before the command. It brings back the directory,
# variables and functions that the last command left, and arranges to save them again.
# $__torpor_file names the thread's state. Without bash, only exported variables are kept.
unset __torpor_prelude
__torpor_home=$PWD
if [ -n "$BASH_VERSION" ]; then
	__torpor_given=$'\n'$(compgen -v)$'\n'
fi

__torpor_variables() {
	export -p
	[ -n "${BASH_VERSION-}" ] || return
	local IFS=$'\n' __torpor_name
	for __torpor_name in $(compgen -v); do
		case $__torpor_name in __torpor_* | BASH* | FUNCNAME | PIPESTATUS) continue ;; esac
		case $__torpor_given in *$'\n'"$__torpor_name"$'\n'*) continue ;; esac
		declare -p "$__torpor_name"
	done
	for __torpor_name in $__torpor_given; do
		declare -p "$__torpor_name" >/dev/null || echo "unset $__torpor_name"
	done
	unset -f __torpor_variables __torpor_save
	declare -f
}

__torpor_save() {
	__torpor_status=$?
	set +aeuxC
	# Made private first, since variables may be secrets.
	[ -e "$__torpor_file" ] || (umask 077 && : >"$__torpor_file")
	{ printf 'umask ' && umask && __torpor_variables; } >"$__torpor_file"
	printf %s "$PWD" >"$__torpor_file.cwd"
	__torpor_save() { return; } # once is enough
	return "$__torpor_status"
}

if [ -r "$__torpor_file" ]; then
	__torpor_level=${SHLVL-}
	. "$__torpor_file" 2>/dev/null
	SHLVL=$__torpor_level __torpor_dir=$PWD __torpor_previous=${OLDPWD-}
	if ! cd -- "$__torpor_dir" 2>/dev/null; then
		# Running a command in the wrong place could do harm.
		echo "torpor: nothing was run, because this thread's directory $__torpor_dir is gone; it is now in $__torpor_home" >&2
		cd -- "$__torpor_home" && __torpor_save 2>/dev/null
		exit 1
	fi
	OLDPWD=$__torpor_previous
fi
trap '{ __torpor_save; } 2>/dev/null' EXIT
