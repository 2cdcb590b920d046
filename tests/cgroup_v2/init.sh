# The first process in the kernel that __main__.py boots: init.sh FOLDER CHECKOUT COMMAND...
# If it fails, the kernel panics and leaves no status.
set -eu
[ $$ = 1 ] || { echo "This is the init of another kernel. Run: make test-cgroup-v2" >&2; exit 1; }

folder=$1 checkout=$2
shift 2
export PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin LANG=C.UTF-8 COLUMNS=120
export TMPDIR="$folder/memory" HOME="$folder/memory" SHARED_WITH_HOST="$folder/shared"
export PYTEST_DISABLE_PLUGIN_AUTOLOAD=1

mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
echo '+memory +cpu' >/sys/fs/cgroup/cgroup.subtree_control
ln -s /proc/self/fd /dev/fd
mkdir /dev/shm
mount -t tmpfs tmpfs /dev/shm
# Not on /tmp, which would hide a checkout there.
mount -t tmpfs tmpfs "$TMPDIR"
mount -t hostfs -o "$SHARED_WITH_HOST" hostfs "$SHARED_WITH_HOST"
ip link set lo up

cd "$checkout"
status=0
"$@" >"$SHARED_WITH_HOST/output" 2>&1 || status=$?
echo $status >"$SHARED_WITH_HOST/status"
echo o >/proc/sysrq-trigger
# The power goes off a moment later, and init must not end before that.
exec sleep 60
