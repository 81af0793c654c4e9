# Builds an image with buildah, and writes it to standard output as an archive. See supplies.py.
#
#   build.sh busybox NAME
#   build.sh reconciler NAME CHECKOUT BASE_TAR
set -eu
exec 3>&1 >&2
cd "$(mktemp -d)"

cat >containers.conf <<END
[engine]
helper_binaries_dir = ["$PROGRAMS"]
END
cat >storage.conf <<END
[storage]
driver = "vfs"
graphroot = "$PWD/storage"
runroot = "$PWD/run"
END
echo '{"default": [{"type": "insecureAcceptAnything"}]}' >policy.json
export CONTAINERS_CONF="$PWD/containers.conf" CONTAINERS_STORAGE_CONF="$PWD/storage.conf" TMPDIR=/tmp

# from_folder FOLDER NAME [OPTIONS OF buildah config]
from_folder() {
    container=$(buildah from --quiet --signature-policy policy.json scratch)
    buildah add --quiet "$container" "$1" /
    name=$2
    shift 2
    buildah config --env PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$@" "$container"
    buildah commit --quiet --rm --signature-policy policy.json "$container" "$name"
}

case $1 in
busybox)
    mkdir -p root/bin root/tmp
    cp "$PROGRAMS/busybox" root/bin/
    root/bin/busybox --list | grep -vx busybox | xargs -I{} ln -s busybox root/bin/{}
    from_folder root "$2" --cmd 'sleep inf'
    ;;
reconciler)
    mkdir base
    tar -xf "$4" -C base --exclude './dev/*'
    from_folder base localhost/base
    printf '[global]\ncert = /run/ca.crt\n%s\n' "${INDEX_URL:+index-url = $INDEX_URL}" >pip.conf
    cp "$CERTIFICATES" ca.crt
    buildah build --quiet --signature-policy policy.json --isolation chroot --pull-never \
        --ulimit nofile=4096:4096 --ulimit nproc=4096:4096 \
        --volume "$PWD/pip.conf:/etc/pip.conf" --volume "$PWD/ca.crt:/run/ca.crt" \
        --build-arg BASE=localhost/base --tag "$2" "$3"
    ;;
esac
buildah push --quiet --signature-policy policy.json "$2" "docker-archive:image.tar:$2"
cat image.tar >&3
