#!/bin/bash
# SPDX-License-Identifier: GPL-2.0
#
# Writes files through a mount over RDMA, mounts again, and verifies them.
# It works in a new folder of the export, and removes that afterwards.
#
#   NFS_EXPORT    HOST:/PATH of an export that root may write to
#   NFS_VERSIONS  by default "3 4.0 4.1 4.2"
#   NFS_OPTIONS   by default "rdma,port=20049"
#   NFS_PARTS     what to move; add "acls xattrs" if the export has room for large ones
#
# shellcheck disable=SC2317 # check calls the functions.

here=$(dirname "$(realpath "$0")")
# shellcheck source=tools/testing/selftests/lib.sh
. "$here/lib.sh"

read -ra versions <<<"${NFS_VERSIONS:-3 4.0 4.1 4.2}"
read -ra parts <<<"${NFS_PARTS:-buffered direct sweep symlinks directory}"

[ -n "${NFS_EXPORT-}" ] || skip_all "set NFS_EXPORT to HOST:/PATH"
[ -x "$here/exact" ] || skip_all "run make first"
compgen -G '/sys/class/infiniband/*' >/dev/null || skip_all "no RDMA device"

mnt=$(mktemp -d)
trap 'rmdir "$mnt"' EXIT

# The netid and the number of connects of the mount's transport.
transport() {
	awk -v mnt="$mnt" '$1 == "device" { ours = $5 == mnt }
		ours && $1 == "xprt:" { print $2, $5; exit }' /proc/self/mountstats
}

# mounted VERSION COMMAND...: runs a command during a mount of its own.
mounted() {
	local before after status
	mount -t nfs -o "vers=$1,${NFS_OPTIONS:-rdma,port=20049},retry=0" "$NFS_EXPORT" "$mnt" || return
	before=$(transport)
	"${@:2}"
	status=$?
	after=$(transport)
	if [[ $before != rdma* || $after != "$before" ]]; then
		echo "the transport and its connects were '$before', then '$after'"
		status=1
	fi
	umount "$mnt" && return "$status"
}

create() {
	mkdir "$1" || return
	"$here/exact" create "$1" "$threshold" "${parts[@]}" || { rm -r "$1" && false; }
}

verify() {
	"$here/exact" verify "$1" "$threshold" "${parts[@]}"
	local status=$?
	rm -r "$1" && return "$status"
}

# The sweep needs the inline threshold that the ends agree on.
round_trip() {
	local folder=$mnt/rpcrdma-selftest-$HOSTNAME-$$-$1 threshold
	threshold=$(mounted "$1" grep -om1 'role=client .* inline_send=[0-9]\+' \
		/proc/fs/rpcrdma/connections) || return
	threshold=${threshold##*=}
	mounted "$1" create "$folder" && mounted "$1" verify "$folder"
}

echo "1..${#versions[@]}"
for version in "${versions[@]}"; do
	check "exact_bytes_v$version" round_trip "$version"
done
finish
