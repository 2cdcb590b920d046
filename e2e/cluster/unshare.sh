#!/usr/bin/env bash
# A real single-node Kubernetes with no Docker and no registry. e2e/run describes the commands.
# Needs root on Debian 12, with cgroup v1 controllers.
#
# The cluster lives in its own user, network, mount, PID, UTS, IPC and cgroup
# namespaces. Its network has no link to the outside, its cgroups are children
# of the caller's, and host-wide sysctls are read-only to it. Killing its PID 1
# ends everything. Every "up" is a new, empty cluster; built images are kept.
set -euo pipefail

SELF=$(readlink -f "$0")
: "${E2E_STATE:?}" "${E2E_TOOLS:?}"
LIVE=$E2E_STATE/live     # belongs to one cluster; removed by "down"
LOGS=$E2E_STATE/logs     # kept until the next "up"
IMAGES=$E2E_STATE/images # buildah's store; kept
PKI=$LIVE/pki

# These addresses exist only inside the cluster's network namespace.
NODE=e2e-node NODE_IP=10.244.0.1 POD_CIDR=10.244.0.0/24
SERVICE_CIDR=10.96.0.0/24 API_SERVICE_IP=10.96.0.1
BASE_IMAGE=queuety-base:3.11 PAUSE_IMAGE=queuety-pause:1

die() { echo "unshare.sh: $*" >&2; exit 1; }

# wait_for SECONDS WHAT CMD...
wait_for() {
  local deadline=$((SECONDS + $1)) what=$2
  shift 2
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || die "timed out waiting for $what (see $LOGS)"
    sleep 0.2
  done
}

# ---------------------------------------------------------------- packages

cmd_debian_packages() {
  echo containerd runc buildah containernetworking-plugins mmdebstrap iptables iproute2 procps tini \
    gcc libc6-dev
}

cmd_conda_packages() { echo kubernetes-{server,node}=1.34.3 etcd=3.4.16 coredns=1.8.4; }

# ---------------------------------------------------------------- images

# buildah with a private store, and a private /var/lib and /run for its caches.
bld() {
  mkdir -p "$IMAGES/cni" # or buildah leaves a lock file in /etc/cni
  printf '[network]\nnetwork_config_dir = "%s"\n' "$IMAGES/cni" >"$IMAGES/containers.conf"
  CONTAINERS_CONF=$IMAGES/containers.conf unshare --mount --pid --uts --fork --kill-child --mount-proc \
    sh -ec 'mount -t tmpfs tmpfs /var/lib; mount -t tmpfs tmpfs /run; exec "$@"' - \
    buildah --root "$IMAGES/store" --runroot "$IMAGES/run" --storage-driver overlay "$@"
}

# Chroot isolation needs no cgroups. The ulimits stop buildah from trying to
# raise the hard limits, which takes CAP_SYS_RESOURCE.
bud() {
  bld bud --isolation chroot --pull-never \
    --ulimit "nofile=$(ulimit -Hn):$(ulimit -Hn)" --ulimit "nproc=$(ulimit -Hu):$(ulimit -Hu)" "$@"
}

archive() { echo "$IMAGES/${1//[^a-z0-9]/-}.tar"; }

# Builds see the caller's certificates, for a package index behind a private CA.
cmd_build() {
  local tag=$1 certificates=/etc/ssl/certs/ca-certificates.crt
  shift
  bud --layers -t "$tag" -v "$certificates:/run/host-ca.crt:ro" --env PIP_CERT=/run/host-ca.crt "$@"
}

# Under the name that Docker would give it, so that manifests are the same on kind.
cmd_load() {
  local tag file
  for tag; do
    file=$(archive "$tag")
    rm -f "$file"
    bld push -q "$tag" "docker-archive:$file:docker.io/library/$tag"
    cmd_run ctr --address "$LIVE/containerd.sock" --namespace k8s.io images import - <"$file" >/dev/null
    rm "$file"
  done
}

# A stand-in for python:3.11-slim, from the host's own Debian sources.
cmd_base_image() {
  if ! bld inspect --type image "$BASE_IMAGE" >/dev/null 2>&1; then
    local dir=$IMAGES/base sources=/etc/apt/sources.list.d/debian.sources
    [[ -f $sources ]] || sources=/etc/apt/sources.list
    mkdir -p "$dir"
    unshare --mount --pid --fork --kill-child --mount-proc \
      mmdebstrap --quiet --mode=root --variant=essential \
      --include=python3,python3-pip,python3-venv,python-is-python3,ca-certificates,passwd \
      --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/man/*' \
      --dpkgopt='path-exclude=/usr/share/locale/*' --dpkgopt=force-unsafe-io \
      --customize-hook='rm -f "$1"/usr/lib/python3*/EXTERNALLY-MANAGED' \
      bookworm "$dir/rootfs.tar" "$sources" >&2
    printf '%s\n' 'FROM scratch' 'ADD rootfs.tar /' 'CMD ["python3"]' \
      'ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin LANG=C.UTF-8' \
      >"$dir/Dockerfile"
    bud -q -t "$BASE_IMAGE" "$dir" >/dev/null
    rm -r "$dir"
  fi
  echo "$BASE_IMAGE"
}

# The sandbox process that holds a pod's namespaces open.
pause_image() {
  ! bld inspect --type image "$PAUSE_IMAGE" >/dev/null 2>&1 || return 0
  local dir=$IMAGES/pause
  mkdir -p "$dir"
  gcc -static -Os -s -o "$dir/pause" -x c - <<'C'
#include <signal.h>
#include <unistd.h>
static void quit(int sig) { _exit(0); }
int main(void) {
  signal(SIGINT, quit);
  signal(SIGTERM, quit);
  signal(SIGCHLD, SIG_IGN); /* the kernel reaps orphans */
  for (;;) pause();
}
C
  printf '%s\n' 'FROM scratch' 'COPY pause /pause' 'USER 65535:65535' \
    'ENTRYPOINT ["/pause"]' >"$dir/Dockerfile"
  bud -q -t "$PAUSE_IMAGE" "$dir" >/dev/null
}

# ---------------------------------------------------------------- configuration

new_key() { openssl genpkey -quiet -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out "$PKI/$1.key"; }

# cert NAME SUBJECT [SUBJECT_ALT_NAMES]
cert() {
  new_key "$1"
  openssl req -x509 -days 30 -key "$PKI/$1.key" -out "$PKI/$1.crt" -subj "$2" \
    -CA "$PKI/ca.crt" -CAkey "$PKI/ca.key" -addext basicConstraints=critical,CA:FALSE \
    -addext extendedKeyUsage=serverAuth,clientAuth ${3:+-addext "subjectAltName=$3"}
}

# identity NAME SUBJECT [SUBJECT_ALT_NAMES]: a certificate and its kubeconfig.
identity() {
  cert "$@"
  cat >"$LIVE/$1.kubeconfig" <<YAML
apiVersion: v1
kind: Config
clusters: [{name: e2e, cluster: {server: "https://127.0.0.1:6443", certificate-authority: "$PKI/ca.crt"}}]
users: [{name: $1, user: {client-certificate: "$PKI/$1.crt", client-key: "$PKI/$1.key"}}]
contexts: [{name: e2e, context: {cluster: e2e, user: $1, namespace: default}}]
current-context: e2e
YAML
}

write_config() {
  mkdir -p "$PKI" "$LIVE"/{cni,var-lib}
  new_key ca
  new_key sa
  openssl pkey -in "$PKI/sa.key" -pubout -out "$PKI/sa.pub"
  openssl req -x509 -days 30 -key "$PKI/ca.key" -out "$PKI/ca.crt" -subj /CN=e2e-ca \
    -addext keyUsage=critical,keyCertSign,cRLSign
  cert apiserver /CN=kube-apiserver \
    "IP:127.0.0.1,IP:$NODE_IP,IP:$API_SERVICE_IP,DNS:kubernetes.default.svc"
  identity admin /O=system:masters/CN=admin
  identity controller-manager /CN=system:kube-controller-manager
  identity scheduler /CN=system:kube-scheduler
  identity proxy /CN=system:kube-proxy
  identity kubelet "/O=system:nodes/CN=system:node:$NODE" "IP:$NODE_IP"

  echo "nameserver $NODE_IP" >"$LIVE/resolv.conf"
  printf '127.0.0.1 localhost\n%s %s\n' "$NODE_IP" "$NODE" >"$LIVE/hosts"

  # Cluster names only: nothing is forwarded.
  cat >"$LIVE/Corefile" <<CONF
cluster.local {
  bind $NODE_IP
  kubernetes cluster.local {
    kubeconfig $LIVE/admin.kubeconfig e2e
  }
}
CONF

  cat >"$LIVE/cni/10-bridge.conflist" <<JSON
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{
  "type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "hairpinMode": true,
  "ipam": {"type": "host-local", "ranges": [[{"subnet": "$POD_CIDR", "gateway": "$NODE_IP"}]]}}]}
JSON

  cat >"$LIVE/containerd.toml" <<TOML
version = 2
root = "$LIVE/containerd"
state = "/run/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
[grpc]
  address = "$LIVE/containerd.sock"
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "$PAUSE_IMAGE"
  restrict_oom_score_adj = true  # lowering the score takes CAP_SYS_RESOURCE
  disable_apparmor = true
  disable_hugetlb_controller = true
[plugins."io.containerd.grpc.v1.cri".cni]
  bin_dir = "/usr/lib/cni"
  conf_dir = "$LIVE/cni"
TOML

  cat >"$LIVE/kubelet.yaml" <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
featureGates: {KubeletInUserNamespace: true}  # tolerate a read-only /proc/sys
containerRuntimeEndpoint: unix://$LIVE/containerd.sock
authentication: {x509: {clientCAFile: "$PKI/ca.crt"}}
tlsCertFile: $PKI/kubelet.crt
tlsPrivateKeyFile: $PKI/kubelet.key
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
maxOpenFiles: $(ulimit -Hn)
resolvConf: $LIVE/resolv.conf
clusterDNS: [$NODE_IP]
clusterDomain: cluster.local
volumePluginDir: /var/lib/kubelet/volume-plugins
# Images cannot be pulled again, and the disk is shared: never collect or evict.
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi}
YAML

  cat >"$LIVE/kube-proxy.yaml" <<YAML
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
clientConnection: {kubeconfig: "$LIVE/proxy.kubeconfig"}
mode: iptables
clusterCIDR: $POD_CIDR
oomScoreAdj: 0
# Zero means: leave the kernel's conntrack settings alone.
conntrack: {maxPerCore: 0, tcpEstablishedTimeout: 0s, tcpCloseWaitTimeout: 0s}
YAML
}

# ---------------------------------------------------------------- inside the namespaces

daemon() { "$@" >"$LOGS/$1.log" 2>&1 & }

isolate() {
  hostname "$NODE"
  # Only the sysctls of our own network namespace stay writable.
  mount --bind /proc/sys /proc/sys
  mount --bind /proc/sys/net /proc/sys/net
  mount -o remount,bind,ro /proc/sys

  # Mounted afresh in a cgroup namespace, each hierarchy starts at our own cgroup.
  mount -t sysfs -o ro sysfs /sys
  mount -t tmpfs -o mode=755 tmpfs /sys/fs/cgroup
  local name dir
  while IFS=: read -r _ name _; do
    dir=/sys/fs/cgroup/$(hierarchy_dir "$name")
    mkdir "$dir"
    case $name in
      '') mount -t cgroup2 cgroup2 "$dir" ;;
      name=*) mount -t cgroup -o "none,$name" cgroup "$dir" ;;
      *) mount -t cgroup -o "$name" cgroup "$dir" ;;
    esac
  done </proc/self/cgroup

  # Paths that kubelet, containerd and the CNI plugins hard-code.
  mount -t tmpfs tmpfs /run
  mount --bind "$LIVE/var-lib" /var/lib
  mount --bind "$LOGS" /var/log
  mount --bind "$LIVE/resolv.conf" /etc/resolv.conf
  mount --bind "$LIVE/hosts" /etc/hosts
  mount --make-rshared / # among our own mounts: unshare cut the tie to the host's

  ip link set lo up
  ip link add cni0 address 02:00:00:00:00:01 type bridge # fixed MAC: pods come and go
  ip addr add "$NODE_IP/${POD_CIDR#*/}" dev cni0
  ip link set cni0 up
  ip route add "$SERVICE_CIDR" dev cni0
  echo 1 >/proc/sys/net/ipv4/ip_forward
}

api_ready_or_dead() {
  ! kill -0 "$1" || kubectl --kubeconfig "$LIVE/admin.kubeconfig" get --raw /readyz
}

cmd__init() {
  [[ $PPID == 1 && ${E2E_INSIDE:-} == 1 ]] || die "_init is internal"
  isolate
  daemon containerd --config "$LIVE/containerd.toml"
  daemon etcd --data-dir "$LIVE/etcd" --logger zap --unsafe-no-fsync \
    --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379 \
    --listen-peer-urls http://127.0.0.1:2380 --initial-advertise-peer-urls http://127.0.0.1:2380 \
    --initial-cluster default=http://127.0.0.1:2380
  daemon kube-apiserver --etcd-servers http://127.0.0.1:2379 \
    --advertise-address "$NODE_IP" --service-cluster-ip-range "$SERVICE_CIDR" \
    --authorization-mode Node,RBAC --enable-admission-plugins NodeRestriction \
    --client-ca-file "$PKI/ca.crt" \
    --tls-cert-file "$PKI/apiserver.crt" --tls-private-key-file "$PKI/apiserver.key" \
    --service-account-issuer https://kubernetes.default.svc \
    --service-account-key-file "$PKI/sa.pub" --service-account-signing-key-file "$PKI/sa.key" \
    --kubelet-client-certificate "$PKI/admin.crt" --kubelet-client-key "$PKI/admin.key" \
    --kubelet-certificate-authority "$PKI/ca.crt" --kubelet-preferred-address-types InternalIP
  wait_for 120 "the API server" api_ready_or_dead $!
  kill -0 $! 2>/dev/null || die "kube-apiserver exited"

  daemon kube-controller-manager --kubeconfig "$LIVE/controller-manager.kubeconfig" \
    --leader-elect=false --secure-port 0 --use-service-account-credentials \
    --root-ca-file "$PKI/ca.crt" --service-account-private-key-file "$PKI/sa.key" \
    --flex-volume-plugin-dir /var/lib/kubelet/volume-plugins
  daemon kube-scheduler --kubeconfig "$LIVE/scheduler.kubeconfig" --leader-elect=false --secure-port 0
  daemon kubelet --config "$LIVE/kubelet.yaml" --kubeconfig "$LIVE/kubelet.kubeconfig" --node-ip "$NODE_IP"
  daemon kube-proxy --config "$LIVE/kube-proxy.yaml"
  daemon coredns -conf "$LIVE/Corefile"
  touch "$LIVE/started"
  wait -n # a component that dies takes the cluster with it
}

# ---------------------------------------------------------------- up, down, run

# The directory under /sys/fs/cgroup for a controller list from /proc/self/cgroup.
hierarchy_dir() { local name=${1#name=}; echo "${name:-unified}"; }

# One child of the caller's cgroup in every hierarchy, recorded for "down".
make_cgroups() {
  local name path dir
  while IFS=: read -r _ name path; do
    dir=/sys/fs/cgroup/$(hierarchy_dir "$name")${path%/}/queuety-e2e-$$
    mkdir "$dir"
    echo "$dir" >>"$LIVE/cgroups"
    if [[ $name == cpuset ]]; then # a new v1 cpuset is empty and accepts no process
      cat "$dir/../cpuset.cpus" >"$dir/cpuset.cpus"
      cat "$dir/../cpuset.mems" >"$dir/cpuset.mems"
    fi
  done </proc/self/cgroup
}

# Print the host PID of the cluster's PID 1, if it is still that very process.
init_pid() {
  local pid started
  read -r pid started 2>/dev/null <"$LIVE/pid" || return 1
  [[ $(start_time "$pid") == "$started" ]] && echo "$pid"
}
start_time() { awk '$3 != "Z" {print $22}' "/proc/$1/stat" 2>/dev/null; }
is_down() { ! init_pid; }
in_new_userns() { [[ $(readlink "/proc/$1/ns/user") != "$(readlink /proc/self/ns/user)" ]]; }

launch() {
  (
    while read -r dir; do echo "$BASHPID" >"$dir/cgroup.procs"; done <"$LIVE/cgroups"
    cd /
    # Wait in the new user namespace for the ID maps, then make the other namespaces.
    exec env -i PATH="$PATH" HOME="$LIVE" E2E_STATE="$E2E_STATE" E2E_TOOLS="$E2E_TOOLS" E2E_INSIDE=1 \
      setsid unshare --user sh -c 'until grep -q . /proc/self/uid_map; do sleep 0.05; done; exec "$@"' - \
      unshare --net --mount --pid --uts --ipc --cgroup --fork --kill-child --mount-proc \
      tini -- bash "$SELF" _init
  ) </dev/null >"$LOGS/init.log" 2>&1 &
  local outer=$! pid
  wait_for 10 "the user namespace" in_new_userns "$outer"
  # IDs map to themselves. kubelet honours KubeletInUserNamespace only in a real
  # user namespace, which it knows by a map smaller than the whole ID range.
  echo "0 0 2147483648" >"/proc/$outer/gid_map"
  echo "0 0 2147483648" >"/proc/$outer/uid_map"
  wait_for 10 "PID 1" pgrep -P "$outer" -x tini
  pid=$(pgrep -P "$outer" -x tini)
  echo "$pid $(start_time "$pid")" >"$LIVE/pid"
}

started_or_dead() { [[ -e $LIVE/started ]] || is_down; }
node_ready() {
  [[ $(cmd_run kubectl get node "$NODE" \
    -o 'jsonpath={.status.conditions[?(@.type=="Ready")].status}{.spec.taints}') == True ]]
}
api_service_routed() { cmd_run iptables-save -t nat | grep "default/kubernetes:https.*DNAT"; }

cmd_up() {
  [[ -d /sys/fs/cgroup/memory ]] || die "this script needs cgroup v1 controllers"
  cmd_down
  rm -rf "$LOGS"
  mkdir -p "$LOGS"
  mkdir -m 700 "$LIVE"
  trap cmd_down EXIT # leave nothing behind if start-up fails
  pause_image
  write_config
  make_cgroups
  launch
  wait_for 130 "the control plane" started_or_dead
  cmd_load "$PAUSE_IMAGE"
  wait_for 90 "the node" node_ready
  wait_for 60 "the default ServiceAccount" cmd_run kubectl get serviceaccount/default configmap/kube-root-ca.crt
  wait_for 60 "kube-proxy" api_service_routed
  wait_for 60 "cluster DNS" cmd_run getent hosts kubernetes.default.svc.cluster.local
  trap - EXIT
}

remove_cgroup() { [[ ! -d $1 ]] || find "$1" -depth -type d -exec rmdir {} +; }

cmd_down() {
  local pid dir
  if pid=$(init_pid); then
    kill -KILL "$pid" # the kernel ends the rest of the PID namespace
    wait_for 30 "the cluster to end" is_down
  fi
  if [[ -f $LIVE/cgroups ]]; then
    while read -r dir; do wait_for 30 "removal of $dir" remove_cgroup "$dir"; done <"$LIVE/cgroups"
  fi
  rm -rf --one-file-system "$LIVE"
}

# CMD joins the PID namespace too, so whatever it leaves running ends at "down".
# It sees the host's files, except for /run, /var/lib and /var/log.
cmd_run() {
  local pid
  pid=$(init_pid) || die "the cluster is not up (see $LOGS)"
  nsenter --target "$pid" --net --mount --pid --uts \
    env -C "$PWD" KUBECONFIG="$LIVE/admin.kubeconfig" KUBECACHEDIR="$LIVE/kube-cache" \
    E2E_HOST_IP="$NODE_IP" "$@"
}

((EUID == 0)) || die "without a Docker engine, the test cluster needs root"
"cmd_${1//-/_}" "${@:2}"
