#!/usr/bin/env bash
# Trains over TCP on four hosts, breaks one of them, and resumes on the other three.
# usage: tests/mpi/hosts.sh MPIRUN PROGRAM
#
# PROGRAM is programs/hosts.cpp, built with the Open MPI or MPICH that MPIRUN belongs to. Each host is
# a network namespace with a host name of its own. A fifth has the switch and runs the launcher, as a
# cluster's login node would. None has a route to anywhere else. The script needs Linux and root.
set -euo pipefail

# The launcher calls this script in place of ssh, with a host's address and a command. The command
# gets a session of its own, so that the launcher can reach it only through the network.
if [[ -n ${LAMINA_HOSTS_PREFIX:-} ]]; then
  while [[ $1 == -* ]]; do shift; done
  exec setsid --fork --wait ip netns exec "$LAMINA_HOSTS_PREFIX-${1##*.}" \
    unshare --uts sh -c "hostname $1; ${*:2}"
fi

mpirun=$1 program=$(realpath "$2") self=$(realpath "${BASH_SOURCE[0]}")
version=$("$mpirun" --version)
prefix=lamina-$$ subnet=10.77.0 login=9 hosts=(1 2 3 4)
# The program's timeout is 10 s, and a job gets this many seconds to end.
limit=60
scratch=$(mktemp -d)
made=()

processes_of() { ip netns pids "$prefix-$1"; }
kill_host() { processes_of "$1" | xargs --no-run-if-empty kill -KILL 2>/dev/null || true; }
cut_link() { ip -n "$prefix-$login" link set "port$1" down; }
bytes_sent() { ip netns exec "$prefix-$1" cat /sys/class/net/eth0/statistics/tx_bytes; }

clean_up() {
  local host
  for host in "${made[@]}"; do
    kill_host "$host"
    ip netns delete "$prefix-$host"
  done
  rm -rf "$scratch"
}
trap clean_up EXIT

fail() {
  cat "$scratch/log" >&2
  echo "error: $*" >&2
  exit 1
}

add_host() {
  ip netns add "$prefix-$1"
  made+=("$1")
  ip -n "$prefix-$1" link set lo up
}

give_address() {
  ip -n "$prefix-$1" address add "$subnet.$1/24" dev eth0
  ip -n "$prefix-$1" link set eth0 up
}

make_network() {
  local host
  add_host $login
  ip -n "$prefix-$login" link add eth0 type bridge
  give_address $login
  for host in "${hosts[@]}"; do
    add_host "$host"
    ip -n "$prefix-$login" link add "port$host" type veth peer name eth0 netns "$prefix-$host"
    ip -n "$prefix-$login" link set "port$host" master eth0 up
    give_address "$host"
  done
}

# usage: launch "HOST..." RUN_DIR [slowly]
# Runs a job with one rank on each host.
launch() {
  local names options
  read -ra names <<<"$1"
  names=("${names[@]/#/$subnet.}")
  if [[ $version == *HYDRA* ]]; then
    options=(-launcher ssh -launcher-exec "$self" -iface eth0 -genv UCX_TLS tcp -hosts)
  else
    # By default, Open MPI gives up on a silent host after 8 minutes, which is sooner than Lamina's
    # timeout. The keepalive settings shorten that, as the program shortens the timeout.
    options=(--allow-run-as-root --mca plm_rsh_agent "$self" --mca plm_rsh_no_tree_spawn 1
      --mca oob_tcp_keepalive_time 2 --mca oob_tcp_keepalive_intvl 1
      --mca oob_tcp_keepalive_probes 3 --mca pml ob1 --mca btl "self,tcp" --mca osc ^ucx
      --mca mpi_yield_when_idle 1 --bind-to none --host)
  fi
  options+=("$(IFS=, && echo "${names[*]}")" -n ${#names[@]})
  LAMINA_HOSTS_PREFIX=$prefix TMPDIR=$scratch ip netns exec "$prefix-$login" \
    unshare --uts sh -c "hostname $subnet.$login && exec \"\$@\"" sh \
    "$mpirun" "${options[@]}" "$program" "${@:2}" || return
  # Open MPI 5's mpirun exits with 0 when it loses a host, so this job looks for its result too, as
  # the manual advises.
  [[ $version != *"Open MPI) 5."* ]] || test -e "$2/model.safetensors"
}

start() {
  launch "$@" </dev/null >"$scratch/log" 2>&1 &
  job=$!
}

has_ended() { [[ ! -e /proc/$job ]]; }
is_ready() { [[ -e $1/ready ]] || has_ended; }

# usage: await WHAT COMMAND...
await() {
  local deadline=$((SECONDS + limit))
  until "${@:2}"; do
    ((SECONDS < deadline)) || fail "waited $limit s for $1."
    sleep 0.1
  done
}

# usage: train "HOST..." RUN_DIR
train() {
  start "$1" "$2"
  await "the end of the training" has_ended
  wait "$job" || fail "the training failed."
  grep 'hosts trained' "$scratch/log"
}

# usage: break_and_resume kill_host|cut_link HOST
break_and_resume() {
  local run=$scratch/$1 status=0 broken
  start "${hosts[*]}" "$run" slowly
  await "the second checkpoint" is_ready "$run"
  has_ended && fail "the job ended too soon."
  "$1" "$2"
  broken=$SECONDS
  await "the job to end after $1" has_ended
  wait "$job" || status=$?
  ((status != 0)) || fail "the job reported success after $1."
  echo "After $1, the job ended with status $status in $((SECONDS - broken)) s"
  await "every rank to end after $1" has_no_ranks
  echo "No rank was left after $((SECONDS - broken)) s"
  train "${hosts[*]/$2/}" "$run"
  grep -Eq '^3 hosts trained from step [2-5]1\.' "$scratch/log" || fail "the job did not resume."
}

has_no_ranks() {
  local host process
  for host in "${hosts[@]}"; do
    for process in $(processes_of "$host"); do
      [[ ! /proc/$process/exe -ef $program ]] || return 1
    done
  done
}

make_network
train "${hosts[*]}" "$scratch/unbroken"
# In each of the 60 steps, a host must send at least half of the 77 kB of gradients.
for host in "${hosts[@]}"; do
  (($(bytes_sent "$host") > 60 * 38000)) || fail "the gradients of host $host did not use its link."
done
break_and_resume kill_host 3
break_and_resume cut_link 1
