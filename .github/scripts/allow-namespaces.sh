#!/usr/bin/env bash
# Allows unprivileged namespaces, in which feedbench isolates the jobs that it measures. It never fails.
#
# Ubuntu 24.04 restricts them through AppArmor. The setting covers the whole machine, so it is changed only on a runner
# that GitHub discards after the job. $JOB_CONTAINER is the id of the job's container, if it has one.
set -uo pipefail

readonly setting=kernel.apparmor_restrict_unprivileged_userns=0

# AppArmor lets a process create the namespaces and then denies it their capabilities, so this also mounts something.
namespaces_work() {
  unshare --user --map-root-user --mount --net mount --no-mtab --types tmpfs tmpfs /tmp 2>/dev/null
}

notice() {
  echo "::notice::$1 Without unprivileged namespaces, feedbench falls back to Landlock to isolate what it measures. $2"
}

if ! command -v unshare >/dev/null; then
  notice "This runner has no unshare command to try namespaces with." "Install util-linux to have them checked."
elif namespaces_work; then
  echo "Unprivileged namespaces work."
elif [[ -n ${JOB_CONTAINER-} ]]; then
  notice "This job's container refuses namespaces." "To allow them, run the job without a container."
elif [[ ${RUNNER_ENVIRONMENT-} != github-hosted ]]; then
  notice "This runner refuses namespaces, and feedbench changes no setting of a self-hosted machine." \
    "On Ubuntu, its owner can allow them with: sudo sysctl -w $setting"
elif sudo -n sysctl -w "$setting" && namespaces_work; then
  echo "Unprivileged namespaces work now."
else
  notice "This runner still refuses namespaces after: sudo sysctl -w $setting." \
    "To allow them, use a virtual machine on which sudo works, such as ubuntu-24.04."
fi
