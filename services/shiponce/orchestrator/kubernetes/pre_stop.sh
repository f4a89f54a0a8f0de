# The preStop hook of an app's container. Its argument is the number of seconds for which requests may still arrive.
#
# Kubernetes sends SIGTERM only to a container's first process. If that is `sh -c`, the server never gets the signal. If
# it is tini or npm, the shell below it dies at once, and the container ends before the server has finished. So this
# hook suspends such a shell, sends SIGTERM to every process below it, and waits for them.
#
# The image may be anyone's, so it uses no program but `sleep`. The comments are removed before it is stored in a pod.
PATH=/usr/bin:/bin:$PATH
sleep "$1"
# A hook's parent is outside the container's PID namespace, so its PPID is 0. This check keeps the script from
# signalling unrelated programs if someone runs it anywhere else.
[ "$PPID" = 0 ] || exit 1

# Sets `state` and `parent` from /proc/<pid>/stat, or fails if the process is gone.
look_at() {
  read -r line < "/proc/$1/stat" || return 1
  line=${line##*) }
  state=${line%% *}
  line=${line#* }
  parent=${line%% *}
}

# `read` drops the NUL bytes that separate the arguments, so the command line `sh -c` is read as `sh-c`.
is_shell() {
  line=
  read -r line < "/proc/$1/cmdline"
  case ${line#/bin/} in sh-c* | bash-c*) return 0 ;; esac
  return 1
}

is_below_a_shell() {
  parent=$1
  while look_at "$parent" && [ "$parent" != 0 ]; do
    is_shell "$parent" && return 0
  done
  return 1
}

shells=
servers=
for path in /proc/[0-9]*; do
  pid=${path#/proc/}
  if is_below_a_shell "$pid"; then
    servers="$servers $pid"
  elif [ "$pid" != $$ ] && is_shell "$pid"; then
    shells="$shells $pid"
  fi
done
[ -n "$servers" ] || exit 0

kill -STOP $shells
kill -TERM $servers
for pid in $servers; do
  while look_at "$pid" && [ "$state" != Z ]; do sleep 1; done
done
# A suspended shell acts on this as soon as it continues, so it does not go on to its next command. A shell that is
# the container's first process does go on, because the kernel drops these signals when they come from inside it.
kill -TERM $shells
kill -CONT $shells
exit 0
