#!/bin/sh
# Checks out $REF of $REMOTE in $DIR. git.go sets the variables.
set -eu
export GIT_TERMINAL_PROMPT=0
git -c init.defaultBranch=main init --quiet "$DIR"
cd "$DIR"
git remote add origin "$REMOTE"
if git fetch --quiet --depth=1 --end-of-options origin "${REF:-HEAD}" 2>/dev/null ||
	git fetch --quiet --end-of-options origin "${REF:-HEAD}"; then
	wanted=FETCH_HEAD
else
	# Some servers do not hand out a commit by its hash.
	git fetch --quiet --tags origin
	wanted=$(git rev-parse --verify --end-of-options "$REF^{commit}")
fi
git checkout --quiet --detach "$wanted"
# An annotated tag has a hash of its own, and either will do.
case " $(git rev-parse HEAD) $(git rev-parse "$wanted")" in
*" $CHECKSUM"*) ;;
*) echo "The commit is $(git rev-parse HEAD), not $CHECKSUM." >&2 && exit 1 ;;
esac
if $SUBMODULES; then
	git submodule --quiet update --init --recursive
fi
if $KEEP_GIT_DIR; then
	git remote set-url origin "$PLAIN_REMOTE"
	# A submodule with a relative address has inherited the remote's password.
	if $SUBMODULES; then
		git submodule --quiet sync --recursive
	fi
	rm -f .git/FETCH_HEAD
else
	find . -name .git -prune -exec rm -rf {} +
fi
