# The first process of a node's namespaces, started in the node's folder. See kubelets.py.
#
#   boot.sh NAME ADDRESS IMAGE_ARCHIVE...
set -eu
name=$1 address=$2
shift 2

# unshare has made every mount private, so this shares them only with the node's own containers.
mount --make-rshared /
for folder in /run /var/lib /var/log; do mount -t tmpfs tmpfs $folder; done
mkdir /var/log/pods
mount --bind pods /var/log/pods
hostname "$name"

start_containerd() {
    containerd --config containerd.toml "$@" >containerd.log 2>&1 &
    until [ -S /run/containerd/containerd.sock ]; do
        kill -0 $! || { cat containerd.log && exit 1; }
        sleep 0.1
    done
}

# The first node unpacks the images, and every node starts from a copy of the result.
disk=/tmp/node-disk
(
    flock 9
    [ -d $disk ] && exit
    rm -rf $disk.new
    start_containerd --root $disk.new
    for archive; do ctr --namespace k8s.io images import "$archive"; done
    kill $! && wait $!
    mv $disk.new $disk
) 9>$disk.lock
cp -a $disk /var/lib/containerd
start_containerd

# In the background, since this shell reaps the node's orphans only while it waits.
kubelet --config kubelet.json --kubeconfig kubeconfig --node-ip "$address" &
wait $!
