# Sourced by the scripts that keep other people's programs in a cache directory.
# shellcheck shell=sh

# cached NAME COMMAND... prints the path of the directory NAME, which COMMAND
# fills the first time. COMMAND finds the path in $prefix.
cached() {
	# Not in a home directory: tests that start as root run their programs as nobody.
	cache=/var/tmp/gsiwd-cache-$(id -u)
	prefix=$cache/$(echo "$1" | sed 's/[ =]/-/g')
	shift

	umask 022
	mkdir -p "$cache"
	if [ "$(stat -c %u "$cache")" != "$(id -u)" ]; then
		echo "$cache belongs to another user; remove it and try again." >&2
		exit 1
	fi
	exec 9>"$prefix.lock"
	flock 9
	if [ ! -e "$prefix/.complete" ]; then
		echo "Filling $prefix" >&2
		rm -rf "$prefix"
		"$@" >&2
		touch "$prefix/.complete"
	fi
	echo "$prefix"
}
