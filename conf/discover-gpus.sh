#!/bin/sh
# Prints the GPUs that this process may use, as a Spark discovery script does:
#     {"name": "gpu", "addresses": ["0", "1"]}
# They are those of CUDA_VISIBLE_DEVICES if that is set, else all that nvidia-smi lists.
set -euf

if [ -n "${CUDA_VISIBLE_DEVICES+set}" ]; then
    devices=$(printf '%s' "$CUDA_VISIBLE_DEVICES" | tr , ' ')
elif ! devices=$(nvidia-smi --query-gpu=index --format=csv,noheader); then
    echo "cannot list the GPUs: CUDA_VISIBLE_DEVICES is not set and nvidia-smi failed. $devices" >&2
    exit 1
fi

addresses=
for device in $devices; do
    # As in CUDA, the list ends at the first entry that names no device, such as -1.
    case $device in
    *[!A-Za-z0-9/-]*) break ;;
    GPU-* | MIG-*) ;;
    *[!0-9]*) break ;;
    esac
    addresses="$addresses${addresses:+, }\"$device\""
done
printf '{"name": "gpu", "addresses": [%s]}\n' "$addresses"
